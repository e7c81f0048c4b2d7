"""`driver.active`, as in Triton."""

from types import SimpleNamespace

from warploom.backends.driver import Driver

driver = SimpleNamespace(active=Driver())
