"""The settings for watching a wave and for estimating it: `monitoring` and `prices`."""

from typing import Any, NamedTuple

from pydantic import Field, SecretStr, field_validator

from crawl_pipeline.study.network import is_valid_http_url
from crawl_pipeline.study.values import Duration, Secret, Section, written

_GB = 10**9


class Monitoring(Section):
    window: Duration = written(
        "5m", ge=1, le=86400, description="The stretch of time that counts as now, for rates and alerts."
    )
    webhook: Secret | None = Field(None, description="A URL to which each alert is posted as JSON. Never printed.")

    @field_validator("webhook")
    @classmethod
    def _webhook_is_a_url(cls, webhook: SecretStr | None) -> SecretStr | None:
        url = webhook.get_secret_value() if webhook is not None else None
        if url is not None and not (len(url) <= 2000 and url.isprintable() and is_valid_http_url(url)):
            raise ValueError("give a whole http:// or https:// URL of at most 2000 characters")
        return webhook


class BillLine(NamedTuple):
    item: str  #: machines, storage, requests, egress or proxy
    quantity: float | None  #: None if it is not known
    unit: str  #: of the quantity, in the plural
    setting: str  #: the key of its price in the study file
    price: float | None  #: per unit; None if it was not given
    amount: float | None  #: None unless both are known, or the quantity is 0


class Bill(NamedTuple):
    currency: str
    lines: list[BillLine]

    @property
    def total(self) -> float | None:
        """The sum of the lines that have a quantity and a price, or None if no line has both."""
        priced = [line.amount for line in self.lines if line.price is not None and line.amount is not None]
        return sum(priced) if priced else None

    @property
    def missing_prices(self) -> list[str]:
        """The settings that the total lacks. What was not used needs no price."""
        return [line.setting for line in self.lines if line.price is None and line.quantity != 0]


def _price(description: str) -> Any:
    return Field(None, ge=0, le=1e9, allow_inf_nan=False, description=description)


class Prices(Section):
    currency: str = Field("USD", pattern=r"^[A-Z]{3}$", description="The three-letter code of the prices' currency.")
    machine_hour: float | None = _price("One machine for one hour.")
    storage_gb_month: float | None = _price("Keeping 1 GB in the store for a month.")
    storage_months: float = Field(1, ge=0, le=1200, description="For how many months a wave's storage is counted.")
    thousand_requests: float | None = _price("1,000 requests to an S3 store.")
    egress_gb: float | None = _price("1 GB that leaves your provider's network.")
    proxy_gb: float | None = _price("1 GB through `network.proxy`, in either direction.")

    def cost(
        self,
        *,
        machine_hours: float | None,
        stored_bytes: float | None,
        requests: float | None,
        egress_bytes: float | None,
        proxy_bytes: float | None,
    ) -> Bill:
        """Makes the bill. `requests` are to the store. Give 0 for what was not used, and None for what is unknown."""

        def line(item: str, used: float | None, scale: float, unit: str, key: str) -> BillLine:
            price: float | None = getattr(self, key)
            quantity = None if used is None else used * scale
            amount = None if quantity is None or (quantity and price is None) else quantity * (price or 0)
            return BillLine(item, quantity, unit, f"prices.{key}", price, amount)

        lines = [
            line("machines", machine_hours, 1, "machine-hours", "machine_hour"),
            line("storage", stored_bytes, self.storage_months / _GB, "GB-months", "storage_gb_month"),
            line("requests", requests, 1 / 1000, "thousand requests", "thousand_requests"),
            line("egress", egress_bytes, 1 / _GB, "GB", "egress_gb"),
            line("proxy", proxy_bytes, 1 / _GB, "GB", "proxy_gb"),
        ]
        return Bill(self.currency, lines)
