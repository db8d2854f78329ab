"""Writes jev-serve.json: python cluster/grafana/dashboard.py > cluster/grafana/jev-serve.json"""

import json
from dataclasses import dataclass
from typing import Any

SOURCE = {"type": "prometheus", "uid": "${source}"}
POOL = 'pool=~"$pool"'
WIDTH = 24


@dataclass(frozen=True)
class Panel:
    title: str
    help: str
    unit: str
    queries: dict[str, str]  # by legend
    red: tuple[str, float] | None = None  # makes it one number, red "above" or "below" a value


def rate(metric: str, labels: str = POOL, by: str = "") -> str:
    return f"sum by ({by}) (rate(ray_{metric}{{{labels}}}[$__rate_interval]))"


def quantile(share: float, metric: str, labels: str = POOL, by: str = "pool") -> str:
    return f"histogram_quantile({share}, {rate(f'{metric}_bucket', labels, f'le, {by}')})"


def mean(metric: str) -> str:
    return f"{rate(f'{metric}_sum', by='pool')} / {rate(f'{metric}_count', by='pool')}"


def share(metric: str, part: str, labels: str = POOL, by: str = "pool") -> str:
    """0, and not a gap, where the part has never been counted."""
    whole = rate(metric, labels, by)
    return f"({rate(metric, ', '.join(filter(None, (labels, part))), by)} or 0 * {whole}) / {whole}"


DECISIONS, REQUESTS = "jev_decisions_total", "jev_requests_total"
TASK_ANSWERS = "jev_task_answers_total"
TOTAL = f'{POOL}, stage="total"'
BY_POOL, BY_VERDICT = rate(DECISIONS, by="pool"), rate(DECISIONS, by="verdict")
RETRIES = rate("jev_retries_total", by="pool")
ROWS = {
    "Is it healthy?": [
        Panel(
            "Engine replicas",
            "That take calls.",
            "short",
            {"": f'sum(max by (pool) (ray_jev_replicas{{role="engine", {POOL}}})) or vector(0)'},
            ("below", 1),
        ),
        Panel(
            "Failed",
            "Requests that got a 5xx.",
            "percentunit",
            {"": share(REQUESTS, 'status=~"5.."', "", "")},
            ("above", 0.01),
        ),
        Panel(
            "Turned away",
            "Requests that got a 429.",
            "percentunit",
            {"": share(REQUESTS, 'status="429"', "", "")},
            ("above", 0.01),
        ),
        Panel(
            "Re-reads lost",
            "Answers whose re-reads were shed or failed.",
            "percentunit",
            {"": share(DECISIONS, 'reason=~"shed|failed"', by="")},
            ("above", 0.05),
        ),
        Panel(
            "Requests",
            "By route and status. 499 is a caller who left.",
            "reqps",
            {"{{route}} {{status}}": rate(REQUESTS, "", "route, status")},
        ),
        Panel(
            "Retries",
            "Calls made again after a replica failed.",
            "ops",
            {"{{pool}}": RETRIES},
        ),
    ],
    "Is it fast?": [
        Panel("Decisions", "Questions answered.", "ops", {"{{pool}}": BY_POOL}),
        Panel(
            "Latency",
            "Of a whole decision.",
            "s",
            {
                f"{{{{pool}}}} p{p}": quantile(p / 100, "jev_latency_seconds", TOTAL)
                for p in (50, 95, 99)
            },
        ),
        Panel(
            "Latency by stage, p95",
            "first_read less engine is time in the queue.",
            "s",
            {"{{pool}} {{stage}}": quantile(0.95, "jev_latency_seconds", by="pool, stage")},
        ),
        Panel(
            "Prefix cache",
            "Tokens found cached, and re-reads that reached their replica.",
            "percentunit",
            {
                "{{pool}} tokens cached": share("jev_prompt_tokens_total", 'cached="yes"'),
                "{{pool}} same replica": share("jev_follow_ups_total", 'reached="yes"'),
            },
        ),
    ],
    "Is it sure of its answers?": [
        Panel(
            "Verdicts",
            "A rise in disputed often means that the inputs have changed.",
            "percentunit",
            {"{{verdict}}": f"{BY_VERDICT} / ignoring (verdict) group_left {rate(DECISIONS)}"},
        ),
        Panel(
            "Second looks",
            "Answers that were read again, or escalated.",
            "percentunit",
            {
                "{{pool}} re-read": share(DECISIONS, 'reread="yes"'),
                "{{pool}} escalated": share(DECISIONS, 'escalated="yes"'),
            },
        ),
        Panel(
            "Entropy",
            "As a share of ln(options): 0 is sure, 1 an even split.",
            "percentunit",
            {f"{{{{pool}}}} p{p}": quantile(p / 100, "jev_entropy") for p in (50, 90)},
        ),
        Panel(
            "Agreement and label mass",
            "Low label mass: the model wants to say something else.",
            "percentunit",
            {
                "{{pool}} agreement": mean("jev_agreement"),
                "{{pool}} label mass": mean("jev_label_mass"),
            },
        ),
    ],
    "Is it sized right?": [
        Panel(
            "Replicas",
            "Against the autoscaler's ceiling.",
            "short",
            {
                "{{role}} {{pool}}": "max by (role, pool) (ray_jev_replicas)",
                "{{role}} {{pool}} ceiling": "max by (role, pool) (ray_jev_replica_limit)",
            },
        ),
        Panel(
            "Queue depth",
            "Calls in the engines, and waiting at the ingress for room.",
            "short",
            {"{{pool}} {{place}}": f"sum by (pool, place) (ray_jev_queue_depth{{{POOL}}})"},
        ),
        Panel(
            "Batch size",
            "Reads in a forward pass.",
            "short",
            {
                "{{pool}}": mean("jev_batch_size"),
                "{{model_name}}": "avg by (model_name) (ray_vllm_num_requests_running)",
            },
        ),
        Panel(
            "KV cache in use",
            "vLLM's own figure.",
            "percentunit",
            {"{{model_name}}": "max by (model_name) (ray_vllm_kv_cache_usage_perc)"},
        ),
    ],
    "Are tasks working?": [
        Panel(
            "Store",
            "1 while it answers. Without it, tasks cannot change.",
            "short",
            {"": "min(ray_jev_store_up)"},
            ("below", 1),
        ),
        Panel(
            "Versions in memory",
            "On the ingress that holds most.",
            "short",
            {"": "max(ray_jev_tasks_loaded)"},
            ("below", 0),
        ),
        Panel(
            "Accepted",
            "Answers that need no person.",
            "percentunit",
            {"": share(TASK_ANSWERS, 'outcome="accepted"', "", "")},
            ("below", 0),
        ),
        Panel(
            "Unfamiliar",
            "Texts unlike the examples. About 2% is usual.",
            "percentunit",
            {"": share(TASK_ANSWERS, 'outcome="unfamiliar"', "", "")},
            ("above", 0.1),
        ),
        Panel(
            "Task answers",
            "By who gave them, and how they ended.",
            "ops",
            {"{{source}} {{outcome}}": rate(TASK_ANSWERS, "", "source, outcome")},
        ),
        Panel(
            "Stages",
            "Task answers, by the stage that gave them. The n-grams are the cheapest.",
            "ops",
            {"{{stage}}": rate(TASK_ANSWERS, "", "stage")},
        ),
        Panel(
            "Task latency, p95",
            "Of a decision with a task, and of a call to the encoder.",
            "s",
            {"{{stage}}": quantile(0.95, "jev_latency_seconds", 'stage=~"task|encode"', "stage")},
        ),
        Panel(
            "Runs of learning",
            "Since each learner started.",
            "short",
            {"{{outcome}}": "sum by (outcome) (ray_jev_learning_seconds_count)"},
        ),
        Panel(
            "Time spent learning",
            "The mean of those runs.",
            "s",
            {"": "sum(ray_jev_learning_seconds_sum) / sum(ray_jev_learning_seconds_count)"},
        ),
    ],
    "Are tasks drifting?": [
        Panel(
            "Guarantees refuted",
            "Tasks that have stopped accepting, because audits found too many mistakes.",
            "short",
            {"": 'max(ray_jev_tasks_drifting{kind="error"})'},
            ("above", 1),
        ),
        Panel(
            "Decisions dropped",
            "Not written down, because the store could not keep up.",
            "percentunit",
            {"": share("jev_records_total", 'outcome="dropped"', "", "")},
            ("above", 0.001),
        ),
        Panel(
            "Tasks with an alarm",
            "By what has changed. `jev-serve tasks` names them.",
            "short",
            {"{{kind}}": "max by (kind) (ray_jev_tasks_drifting)"},
        ),
        Panel(
            "Decisions written down",
            "For the tests of drift, and for review where a task records.",
            "ops",
            {"{{outcome}}": rate("jev_records_total", "", "outcome")},
        ),
    ],
}


def panel_json(panel: Panel) -> dict[str, Any]:
    defaults: dict[str, Any] = {"unit": panel.unit, "min": 0}
    if panel.red:
        side, value = panel.red
        low, high = ("green", "red") if side == "above" else ("red", "green")
        steps = [{"color": low, "value": None}, {"color": high, "value": value}]
        defaults["thresholds"] = {"mode": "absolute", "steps": steps}
        absent = {"match": "null+nan", "result": {"text": "no data", "color": "text"}}
        defaults["mappings"] = [{"type": "special", "options": absent}]
    # Over a range, a single number would be the last one seen, long after the service had died.
    when = {"instant": True, "range": False} if panel.red else {}
    return {
        "type": "stat" if panel.red else "timeseries",
        "title": panel.title,
        "description": panel.help,
        "datasource": SOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend, **when}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }


def dashboard() -> dict[str, Any]:
    panels: list[dict[str, Any]] = []
    y = 0
    for title, row in ROWS.items():
        place = {"x": 0, "y": y, "w": WIDTH, "h": 1}
        panels.append({"type": "row", "title": title, "collapsed": False, "gridPos": place})
        x, y = 0, y + 1
        for panel in row:
            width, height = (WIDTH // 4, 4) if panel.red else (WIDTH // 2, 8)
            panels.append(
                panel_json(panel) | {"gridPos": {"x": x, "y": y, "w": width, "h": height}}
            )
            x = (x + width) % WIDTH
            y += 0 if x else height
    pool = {
        "name": "pool",
        "type": "query",
        "datasource": SOURCE,
        "query": 'label_values(ray_jev_replicas{role="engine"}, pool)',
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    return {
        "uid": "jev-serve",
        "title": "jev-serve",
        "schemaVersion": 39,
        "refresh": "10s",
        "graphTooltip": 1,
        "time": {"from": "now-30m", "to": "now"},
        "templating": {
            "list": [{"name": "source", "type": "datasource", "query": "prometheus"}, pool]
        },
        "panels": [panel | {"id": number} for number, panel in enumerate(panels, 1)],
    }


if __name__ == "__main__":
    print(json.dumps(dashboard(), indent=1))
