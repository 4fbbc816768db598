"""Object stores. Each module is imported only when it is chosen."""

import importlib
from typing import TYPE_CHECKING

from collector.settings import SettingsError, StoreSettings

if TYPE_CHECKING:
    from collector.stores.base import Store

# Backend: its module, which has `create(settings)`, and the extra that installs its libraries.
_BACKENDS = {
    "local": ("local", ""),
    "s3": ("s3", ""),
    "gcs": ("gcs", "gcs"),
    "azureblob": ("azure", "azure"),
    "aliyunoss": ("oss", "oss"),
}


def open_store(settings: StoreSettings) -> "Store":
    """The chosen store. Raises `SettingsError`, and makes no request."""
    name, extra = _BACKENDS[settings.storage_backend]
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        if not extra:
            raise
        raise SettingsError(
            f"the {settings.storage_backend} store needs {error.name}: "
            f"run `pip install '.[{extra}]'` in the collector's source folder"
        ) from error
    if name != "local":
        from collector.stores.proxies import spell_out_no_proxy

        spell_out_no_proxy()
    store: Store = module.create(settings)
    return store
