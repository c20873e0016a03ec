"""The study file: its settings, and how it is read."""

from crawl_pipeline.study.loading import check_wave_name, load_study
from crawl_pipeline.study.settings import StudySettings

__all__ = ["StudySettings", "check_wave_name", "load_study"]
