"""Runs Home Assistant's core and its MQTT integration until standard input ends. Arguments: FOLDER HOST PORT.

It runs in Home Assistant's own environment. Each change of an entity is a line of JSON on standard output.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.const import EVENT_STATE_CHANGED
from homeassistant.helpers import device_registry, entity_registry


def report_changes(hass):
    names = {}
    """A removed entity is no longer in the registry."""

    @core.callback
    def report(event):
        entity_id, new = event.data["entity_id"], event.data["new_state"]
        if entity := entity_registry.async_get(hass).async_get(entity_id):
            device = device_registry.async_get(hass).async_get(entity.device_id)
            names[entity_id] = {"device": device.name, "platform": entity.domain, "name": entity.original_name}
        change = {"state": new and new.state, "attributes": new and dict(new.attributes)}
        print(json.dumps(names[entity_id] | change), flush=True)

    hass.bus.async_listen(EVENT_STATE_CHANGED, report)


async def add_broker(hass, host, port):
    """Fills in the form that a user gets for a new MQTT integration."""
    flows = hass.config_entries.flow
    form = await flows.async_init("mqtt", context={"source": config_entries.SOURCE_USER})
    settings = {"broker": host, "port": port, "other_settings": {"set_ca_cert": "off", "set_client_cert": False}}
    done = await flows.async_configure(form["flow_id"], settings)
    assert done["type"] == "create_entry", done


async def run(folder, host, port):
    Path(folder, "configuration.yaml").touch()
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # MQTT needs these only for uploads of certificates, and the web server would listen on every interface.
    for unwanted in ("http", "file_upload"):
        hass.config.components.add(unwanted)
    report_changes(hass)
    await hass.async_start()
    await add_broker(hass, host, port)
    await asyncio.to_thread(sys.stdin.read)
    await hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(run(sys.argv[1], sys.argv[2], int(sys.argv[3])))
