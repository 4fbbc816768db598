"""Azure Blob Storage, through its REST API."""

import re

from collector.settings import SettingsError, StoreSettings
from collector.stores.azure.account import read_account
from collector.stores.azure.api import Api
from collector.stores.azure.store import AzureStore
from collector.stores.identity import require

require("azure.identity")


def create(settings: StoreSettings) -> AzureStore:
    container = settings.azure_container
    if not re.fullmatch(r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*", container):
        raise SettingsError(
            f"AZURE_STORAGE_CONTAINER={container!r}: "
            "expected 3 to 63 lower-case letters, digits and single hyphens"
        )
    return AzureStore(Api(read_account(settings), container), settings.storage_root_dir)
