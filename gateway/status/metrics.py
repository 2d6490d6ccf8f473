"""Reads Prometheus metrics from the gateway's own counts when they are asked for."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.status.device_table import DeviceTable
from gateway.status.monitor import Monitor
from gateway.streams.faults import NOT_FAULTS, TRAFFIC


class Metrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def text(self) -> bytes:
        return generate_latest(self.registry)

    def collect(self) -> Iterator[Metric]:
        def counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"edge_ml_{name}", meaning, labels=labels)

        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"edge_ml_{name}", meaning, labels=labels)

        gateway = self.monitor.gateway
        healthy = not self.monitor.health.trouble()
        yield GaugeMetricFamily("edge_ml_healthy", "1 if the health check passes.", healthy)
        yield GaugeMetricFamily("edge_ml_connected", "1 while subscribed at the broker.", gateway.online)
        yield GaugeMetricFamily("edge_ml_outbox_results", "Results that wait to be sent.", gateway.intake.unsent)
        yield GaugeMetricFamily("edge_ml_busy_ratio", "The share of recent time spent working.", self.monitor.busy())
        yield GaugeMetricFamily("edge_ml_behind_seconds", "How long the messages in hand have waited.", gateway.lag)
        events = counter("events", "What happened to the gateway and its connection.", "event")
        for event, count in ({"disconnected": 0} | dict(gateway.counts)).items():
            events.add_metric([event], count)
        messages = counter("messages", "Messages whose samples were taken.", "route")
        results = counter("results", "Results made.", "route")
        faults = counter("faults", "Rejected messages and broken streams.", "route", "cause")
        skipped = counter("skipped", "Messages and results that were passed over as intended.", "route", "cause")
        model = gauge("model_info", "The model that a route runs.", "route", "model", "engine")
        devices = gauge("devices", "Devices that are remembered.", "route")
        states = gauge("device_states", "Devices in each state.", "route", "state")
        levels = gauge("device_levels", "On a detector's route: devices at each level.", "route", "level")
        memories = gauge("memories", "On a route that learns: devices by what they have learned.", "route", "memory")
        drifting = gauge("drifting_devices", "Devices whose windows keep outside the training ranges.", "route")
        outside = gauge("drift_ratio", "Recent windows outside the training range.", "route", "channel", "measure")
        for route, drift in self.monitor.drifts.copy().items():
            name = route.name
            counts = dict(route.counts)
            messages.add_metric([name], counts.get("taken", 0))
            results.add_metric([name], counts.get("results", 0))
            for cause in sorted(counts.keys() - TRAFFIC):
                family = skipped if cause in NOT_FAULTS else faults
                family.add_metric([name, cause], counts[cause])
            model.add_metric([name, drift.runner.id, drift.runner.engine], 1)
            devices.add_metric([name], len(route.streams))
            table = DeviceTable(gateway, route, {})
            for state, count in table.states().items():
                states.add_metric([name, state], count)
            for level, count in table.levels().items():
                levels.add_metric([name, level], count)
            if route.learning:
                for phase, count in route.learning.memories.census().items():
                    memories.add_metric([name, phase], count)
            if len(drift.ranges):
                drifting.add_metric([name], sum(device in route.streams for device in drift.drifting()))
            for row in drift.rows():
                outside.add_metric([name, row["channel"], row["name"]], row["outside"])
        yield from (events, messages, results, faults, skipped, model)
        yield from (devices, states, levels, memories, drifting, outside)
