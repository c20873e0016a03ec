"""The settings that name a user's own code."""

from typing import Annotated

from pydantic import Field

Analyses = Annotated[dict[str, str], Field(max_length=50)]
