"""The former home of `open_gate`, for `stages/passes.py`."""

from crawl_pipeline.storage.gate import open_gate as open_gate
