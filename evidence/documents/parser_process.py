"""The main loop of a parser worker, which runs inside the sandbox."""

import gc
import logging
import os
import resource
import shutil
import signal
import warnings
from contextlib import suppress

from refuto.errors import JudgingError, RefutoError
from refuto.evidence.documents.parsed_document import FileLimitError, truncate_to_line
from refuto.evidence.documents.parser_protocol import (
    INPUT_DIRECTORY,
    ParserCall,
    encode_result,
    read_request,
    send_message,
)

_GC_THRESHOLD = 50_000
"""Parsers allocate millions of objects that stay alive, which the default threshold of 700 scans repeatedly."""
_MAX_WORKER_RSS_KB = 400_000
"""A worker whose peak RSS exceeds this value is stopped after its request, to release the memory."""


def serve_requests() -> None:
    """Read requests from stdin and write replies to stdout, until stdin is closed."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in (1, 2):  # Parsers write warnings here, and the parent reads stderr only for startup errors.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    warnings.simplefilter("ignore")
    logging.disable()
    gc.set_threshold(_GC_THRESHOLD)
    # `ru_maxrss` is inherited from the parent, so only growth beyond the initial value is detectable.
    max_rss_kb = max(_MAX_WORKER_RSS_KB, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    while requests.peek():
        call = read_request(requests, replies)
        result = encode_result(call.function, _call_with_limits(call))
        shutil.rmtree(INPUT_DIRECTORY)
        send_message(replies, (result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > max_rss_kb))
        del call, result


def _call_with_limits(call: ParserCall) -> object:
    with suppress(ValueError):  # The hard limit is lower.
        hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (call.max_megabytes << 20, hard_limit))
    signal.setitimer(signal.ITIMER_PROF, call.max_cpu_seconds)  # SIGPROF terminates the process, even inside C code.
    try:
        return call.function(*call.arguments)
    except RefutoError as error:
        return error
    except MemoryError:
        return FileLimitError(f"reading it passes the limit of {call.max_megabytes:,} MB of memory")
    except Exception as error:
        return JudgingError(f"Reading a file failed: {truncate_to_line(repr(error))}")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
