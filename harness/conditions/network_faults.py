"""Network faults, in the form of DuMateBench's network_faults.yaml, and the weather that they make."""

import asyncio
from collections.abc import Iterator
from fnmatch import fnmatch
from ipaddress import ip_address
from random import Random
from typing import Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from refuto.harness.conditions.fault_log import FaultLog
from refuto.schema.base_models import InputModel

RETRANSMISSION_DELAYS_SECONDS = (0.2, 0.4, 0.8)
"""TCP shows a lost packet as a stall that doubles. One more loss in a row than this drops the connection."""


class NetworkFault(InputModel):
    """A spell of bad network."""

    kind: Literal["dns_fail", "latency_loss", "block_ip", "block_host"]
    probability: float = Field(default=1, ge=0, le=1)
    """That it happens when its turn comes."""
    duration_seconds: float = Field(gt=0)
    delay_ms: float = Field(default=0, ge=0)
    """For latency_loss: added to all that the agent sends."""
    loss_percent: float = Field(default=0, ge=0, le=100)
    """For latency_loss."""
    ip: IPvAnyNetwork | None = None
    """For block_ip: an address or a range."""
    host: str | None = None
    """For block_host: a name, in which * stands for anything."""
    ports: list[int] = Field(default_factory=list)
    """The ports that are blocked. By default, all."""

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        target_field = self.kind.removeprefix("block_")
        if target_field != self.kind and not getattr(self, target_field):
            raise ValueError(f"{self.kind} needs `{target_field}`")
        return self

    def is_blocking(self, host: str, addresses: list[str], port: int) -> bool:
        if self.ports and port not in self.ports:
            return False
        if self.kind == "block_ip" and self.ip:
            return any(ip_address(address) in self.ip for address in addresses)
        return self.kind == "block_host" and fnmatch(host, str(self.host).lower())


class PeriodicFaultConfig(InputModel):
    """Faults that are drawn again and again."""

    enabled: bool = True
    interval_seconds: float = Field(default=45, ge=1)
    """The calm before each round."""
    faults: list[NetworkFault] = Field(default_factory=list)


class NetworkFaultConfig(InputModel):
    """When the network is bad, and how."""

    enabled: bool = True
    seed: int = 42
    startup_faults: list[NetworkFault] = Field(default_factory=list)
    """One after another, from the moment that the agent starts."""
    periodic_faults: PeriodicFaultConfig = Field(default_factory=PeriodicFaultConfig)
    exempt_domains: list[str] = Field(default_factory=list)
    """Hosts that no fault touches, with their subdomains."""
    exempt_base_urls: list[str] = Field(default_factory=list)
    """Has no effect, like the next two: faults only ever touch the agent, and never its model."""
    affected_user: str | None = None
    apply_tc_to_all_traffic: bool = False

    def generate_schedule(self, seed: int) -> Iterator[tuple[NetworkFault, bool] | float]:
        """Each fault with whether it fires, and the seconds of calm between rounds. Seed 0 draws as published."""
        rng, periodic = Random(self.seed + seed), self.periodic_faults
        if self.enabled:
            yield from ((fault, rng.random() <= fault.probability) for fault in self.startup_faults)
            while periodic.enabled and periodic.faults:
                yield periodic.interval_seconds
                yield from ((fault, rng.random() <= fault.probability) for fault in periodic.faults)


class NetworkFaultInjector:
    """The state of one agent's network."""

    def __init__(self, config: NetworkFaultConfig, seed: int, fault_log: FaultLog) -> None:
        self._config, self._seed, self._fault_log = config, seed, fault_log
        self._packet_loss_rng = Random(f"loss/{config.seed + seed}")
        self._active_fault: NetworkFault | None = None

    async def run_schedule(self) -> None:
        """Follow the schedule until it ends or is cancelled."""
        for entry in self._config.generate_schedule(self._seed):
            if not isinstance(entry, tuple):
                await asyncio.sleep(entry)
                continue
            fault, is_selected = entry
            self._fault_log.record_fault("network", "selected" if is_selected else "skip", fault.kind)
            if is_selected:
                details = fault.model_dump(mode="json", exclude={"kind"}, exclude_defaults=True)
                self._fault_log.record_fault("network", "apply", fault.kind, **details)
                self._active_fault = fault
                await asyncio.sleep(fault.duration_seconds)
                self._active_fault = None
                self._fault_log.record_fault("network", "clear", fault.kind)

    def get_active_fault(self, host: str) -> NetworkFault | None:
        """The fault that traffic to a host meets now."""
        is_exempt = any(f".{host}".endswith(f".{domain.lower()}") for domain in self._config.exempt_domains)
        return None if is_exempt else self._active_fault

    async def emulate_packet_loss(self, fault: NetworkFault) -> None:
        """Stall as TCP would while one piece of data gets through."""
        for delay_seconds in (*RETRANSMISSION_DELAYS_SECONDS, None):
            if self._packet_loss_rng.random() * 100 >= fault.loss_percent:
                return
            if delay_seconds is None:
                raise ConnectionResetError("Connection timed out")
            await asyncio.sleep(delay_seconds)
