"""What a rendered page did, as it is kept with its attempt."""

import msgspec


class PageActivity(msgspec.Struct, omit_defaults=True, gc=False):
    """The requests that a rendered page made, and the cookies that it ended with."""
