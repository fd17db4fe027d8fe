"""The dashboard, the alert rules and the manual, against what the proxy really exposes."""

import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from oci_proxy.emulator import Script
from tests.support.metrics import count_with, scrape

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "conf/prometheus-alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "conf/grafana-dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def buckets(name, bound, slow, **labels):
    """A histogram whose observations all lie just above the bound, or all below it."""
    more = "".join(f',{label}="{value}"' for label, value in labels.items())
    counted = {bound: "0x40" if slow else "0+60x40", bound * 2: "0+60x40", "+Inf": "0+60x40"}
    return {f'oci_proxy_{name}_bucket{{le="{le}"{more}}}': values for le, values in counted.items()}


def cases(bad):
    """For each alert, forty minutes of samples in which it should fire, or should not."""
    share, up = "0+30x40" if bad else "0+1x40", "0x40" if bad else "1x40"
    return {
        "OciProxyDown": {'up{job="oci-proxy"}': up},
        "OciProxyErrors": {
            'oci_proxy_requests_total{status="502"}': share,
            'oci_proxy_requests_total{status="404"}': "0+60x40",
        },
        "OciProxyUpstreamDown": {"oci_proxy_upstream_up": up},
        "OciProxyThrottled": {
            'oci_proxy_upstream_attempts_total{outcome="throttled"}': share,
            'oci_proxy_upstream_attempts_total{outcome="ok"}': "0+60x40",
        },
        "OciProxySlowFirstToken": buckets("time_to_first_token_seconds", 30, bad, model="m"),
        "OciProxyNearlyFull": {
            "oci_proxy_requests_in_flight": "90x40" if bad else "70x40",
            "oci_proxy_in_flight_limit": "100x40",
        },
        "OciProxyLoopLag": buckets("event_loop_lag_seconds", 0.1, bad),
        "OciProxyBudgetNearlySpent": {
            "oci_proxy_budget_spent": "95x40" if bad else "85x40",
            "oci_proxy_budget_limit": "100x40",
        },
        "OciProxyStateDown": {"oci_proxy_state_up": up},
        "OciProxyReloadRefused": {"oci_proxy_reload_refused": "1x60" if bad else "0x60"},
    }


def promtool(*arguments, given=""):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    result = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
async def exposed(start_proxy, oci, stack):
    proxy = await start_proxy(
        quotas=[{"requests_per_minute": 120}], teams=[{"name": "data", "budget": {"tokens": 100}}]
    )
    count_with(proxy, stack, lag_interval=0.001)
    oci.script(Script(status=503, delay=0.01))
    await proxy.chat()
    await proxy.chat(stream=True)
    while not (await scrape(proxy)).find("quota_wait_seconds_count"):
        await asyncio.gather(*(proxy.chat() for _ in range(3)))
    return await scrape(proxy)


async def test_the_exposition_passes_promtools_lint(exposed):
    promtool("check", "metrics", given=exposed.text)


async def test_queries_name_only_metrics_and_labels_that_exist(exposed):
    labels = {sample.name: {"job", "instance", *sample.labels} for sample in exposed.samples}
    for query in QUERIES + [rule["expr"] for rule in RULES]:
        groupings = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        for name, matchers in re.findall(r"(oci_proxy_\w+)(\{.*?\})?", query):
            assert {*groupings, *re.findall(r"(\w+)=", matchers)} <= labels[name], query


async def test_the_manual_lists_every_metric_and_alert(exposed):
    manual = (ROOT / "docs/observing.md").read_text()
    names = re.findall(r"^# TYPE oci_proxy_(\w+)", exposed.text, re.MULTILINE) + [rule["alert"] for rule in RULES]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_rules_and_dashboard_queries_parse(tmp_path):
    rules = [
        {"record": f"panel:{at}", "expr": query.replace("$__rate_interval", "5m")} for at, query in enumerate(QUERIES)
    ]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", ALERTS, tmp_path / "panels.yaml")


def test_each_alert_fires_on_its_trouble_and_not_otherwise(tmp_path):
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in cases(bad)[rule["alert"]].items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "30m",
                    "exp_samples": [{"labels": f'{{alertname="{rule["alert"]}"}}', "value": 1}] if bad else [],
                }
            ],
        }
        for rule in RULES
        for bad in (True, False)
    ]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")
