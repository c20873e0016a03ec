from crawl_pipeline.report.writeup.formatting import fenced

__all__ = ["fenced"]
