"""Another name for `warploom.language.extra.libdevice`."""

from warploom.language.extra.libdevice import __dir__ as __dir__
from warploom.language.extra.libdevice import __getattr__ as __getattr__
