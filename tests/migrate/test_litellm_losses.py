from oci_proxy.migrate import litellm

CONFIG = """
shared: &oci
  oci_region: us-chicago-1
  oci_compartment_id: ocid1.compartment.oc1..a
model_list:
  - model_name: command
    litellm_params: {<<: *oci, model: oci/cohere.command-latest, drop_params: true}
litellm_settings: {drop_params: true, set_verbose: true}
router_settings: {redis_host: cache.example, redis_port: 6380, redis_password: "p@ss"}
guardrails: [&first {guardrail_name: one}]
"""


def test_only_real_losses_are_listed(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    draft = litellm.read(tmp_path / "config.yaml")
    assert [loss.partition(":")[0] for loss in draft.left_out] == ["set_verbose", "guardrails"]
    assert draft.config()["state"] == "redis://:p%40ss@cache.example:6380/0"
    assert draft.upstreams[0]["region"] == "us-chicago-1"
