"""The example fails before any call. The scripted judge only keeps its URL off a port that another program may use."""

from tests.docs.setup_models import set_up_page

__all__ = ["set_up_page"]
