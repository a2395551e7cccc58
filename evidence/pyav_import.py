"""PyAV, imported after the modules that its conversions need. Import `av` only from here.

`VideoFrame.to_image` and `to_ndarray` look up Pillow and NumPy in `sys.modules` without taking the import lock. If
another thread is still importing one of them, the call receives a partially initialized module.
"""

import av
import numpy  # noqa: F401
import PIL.Image  # noqa: F401

__all__ = ["av"]
