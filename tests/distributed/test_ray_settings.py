import isolation

# Ray is imported, and has read its settings, before gambol changes them.
PROGRAM = """
import os, ray
from ray._raylet import AuthenticationMode, AuthenticationTokenLoader, get_authentication_mode
from gambol.distributed.cluster import private_settings

def settings():
    return get_authentication_mode(), ray._private.ray_constants.ENABLE_RAY_CLUSTER, dict(os.environ)

before = settings()
tokens = set()
for _ in range(2):
    with private_settings(ray, os.getcwd()):
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        assert get_authentication_mode() == AuthenticationMode.TOKEN
        assert AuthenticationTokenLoader.instance().get_raw_token() == os.environ["RAY_AUTH_TOKEN"]
        tokens.add(os.environ["RAY_AUTH_TOKEN"])
    assert settings() == before
print(len(tokens))
"""


def test_each_private_ray_gets_loopback_and_its_own_token_and_the_program_gets_its_settings_back(monkeypatch):
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    assert isolation.run("-c", PROGRAM).strip() == "2"
