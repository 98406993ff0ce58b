"""Passes outputs between assets through the store."""

import dagster as dg

from phytoset.store import Store
from phytoset.store.heads import get_current_head, set_head
from phytoset.store.stages import Outputs

from .failures import convert_errors
from .observations import get_parent_assets


class StoreIOManager(dg.ConfigurableIOManager):
    """Records each asset's latest outputs, and rejects inputs whose ancestors have changed."""

    store: dg.ResourceDependency[Store]

    def handle_output(self, context: dg.OutputContext, obj: Outputs) -> None:
        parents = get_parent_assets(context.asset_spec)
        with convert_errors():
            set_head(self.store, context.asset_key.to_user_string(), obj, parents)

    def load_input(self, context: dg.InputContext) -> Outputs:
        with convert_errors():
            return get_current_head(self.store, context.asset_key.to_user_string())
