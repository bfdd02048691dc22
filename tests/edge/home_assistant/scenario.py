"""Runs in Home Assistant's own Python: scenario.py CONFIG BLUEPRINTS PICTURE MQTT_PORT PORT SEEING_PORT HA_PORT

It starts the real Home Assistant, uses the daemon named `box` through it, and one that sees, and prints what it
saw as JSON.
"""

import asyncio
import json
import logging
import shutil
import sys
from pathlib import Path

import aiohttp
from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.core_config import async_process_ha_core_config
from homeassistant.setup import async_setup_component

FOLDER, BLUEPRINTS, PICTURE = map(Path, sys.argv[1:4])
MQTT_PORT, DAEMON_PORT, SEEING_PORT, HA_PORT = map(int, sys.argv[4:])
LOOPBACK, PATIENCE = "127.0.0.1", 120
# Each domain brings its own tools.
DEVICES = {
    "light.bedroom_light": {},
    "light.hall_light": {},
    "light.kitchen_light": {},
    "switch.coffee_maker": {},
    "lock.front_door": {},
    "cover.garage_door": {},
    "fan.ceiling_fan": {},
    "climate.thermostat": {"temperature_command_topic": "house/thermostat"},
}


def loopback_only(event, arguments):
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        is_client_source = event == "socket.bind" and arguments[1] == ("", 0)
        if arguments[1][0] != LOOPBACK and not is_client_source:
            raise RuntimeError(f"not loopback: {event} {arguments[1]}")


async def boot():
    sys.addaudithook(loopback_only)
    (FOLDER / "configuration.yaml").write_text("{}")
    shutil.copytree(BLUEPRINTS, FOLDER / "blueprints/automation")
    hass = core.HomeAssistant(str(FOLDER))
    loader.async_setup(hass)
    hass.config.skip_pip = True
    from homeassistant.components.network import util

    util.async_get_source_ip = lambda target: LOOPBACK
    config = {"http": {"server_host": [LOOPBACK], "server_port": HA_PORT}}
    hass.config_entries = config_entries.ConfigEntries(hass, config)
    await loader.async_get_custom_components(hass)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    assert await async_setup_component(hass, "homeassistant", config)
    await async_process_ha_core_config(hass, {"time_zone": "UTC"})
    for domain in ("http", "conversation"):
        assert await async_setup_component(hass, domain, config), domain
    await hass.async_start()
    return hass


async def flow(hass, manager, handler, *steps):
    result = await manager.async_init(handler, context={"source": "user"})
    for data in steps:
        result = await manager.async_configure(result["flow_id"], data)
    assert result["type"] == "create_entry", result
    await hass.async_block_till_done()
    return result.get("result")


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.05)
    return result


async def call(hass, service, wants_response=False, **data):
    return await hass.services.async_call(*service.split("."), data, blocking=True, return_response=wants_response)


async def use_the_device(hass):
    others = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
    broker = {"broker": LOOPBACK, "port": MQTT_PORT, "protocol": "5", "other_settings": others}
    await flow(hass, hass.config_entries.flow, "mqtt", broker)

    def states():
        return {state.entity_id: state.state for state in hass.states.async_all() if "edgellm_box" in state.entity_id}

    async def reply_to(service, **data):
        before = states()["event.edgellm_box_reply"]
        await call(hass, service, **data)
        await until(lambda: states()["event.edgellm_box_reply"] != before)
        return dict(hass.states.get("event.edgellm_box_reply").attributes)

    await until(lambda: states().get("sensor.edgellm_box_queue") == "0")
    seen = {
        "typed": await reply_to("text.set_value", entity_id="text.edgellm_box_prompt", value='{"Paris" is in'),
        "long": await reply_to("notify.send_message", entity_id="notify.edgellm_box_ask", message="Tell a long story."),
    }
    endless = {
        "prompt": "Count from 1 to 1000: 1, 2, 3,",
        "max_tokens": 9000,
        "schema": {"type": "string", "minLength": 9000},
    }
    await call(hass, "mqtt.publish", topic="edgellm/box/prompt", payload=json.dumps(endless))
    await asyncio.sleep(1)
    seen["cancelled"] = await reply_to("button.press", entity_id="button.edgellm_box_cancel")
    # On a busy machine the cancelled answer may have had no tokens, and so no speed.
    await reply_to("notify.send_message", entity_id="notify.edgellm_box_ask", message="Name a herb.")
    await until(lambda: all(state not in ("unknown", "unavailable") for state in states().values()))
    for mode in ("eco", "fast"):
        await call(hass, "select.select_option", entity_id="select.edgellm_box_mode", option=mode)
        await until(lambda: states()["select.edgellm_box_mode"] == mode)  # noqa: B023
        seen.setdefault("states", states())
    return seen


async def run_the_blueprint(hass):
    answers = []
    hass.bus.async_listen("answered", core.callback(lambda event: answers.append(event.data["text"])))
    inputs = {
        "triggers": [{"trigger": "event", "event_type": "wonder"}],
        "question": "What is the capital of {{ trigger.event.data.country }}?",
        "node": "box",
        "reply": "event.edgellm_box_reply",
        "actions": [{"event": "answered", "event_data": {"text": "{{ answer }}"}}],
    }
    doorbell = {
        "triggers": [{"trigger": "event", "event_type": "ring"}],
        "camera": "camera.porch",
        "task": "ai_task.eyes",
        "phone": "notify.phone",
    }
    automations = [
        {"id": name, "use_blueprint": {"path": f"{name}.yaml", "input": given}}
        for name, given in (("ask_and_act", inputs), ("doorbell", doorbell))
    ]
    assert await async_setup_component(hass, "automation", {"automation": automations})
    await hass.async_block_till_done()
    hass.bus.async_fire("wonder", {"country": "France"})
    await until(lambda: answers)
    return {"acted_on": answers[0], "last_reply": hass.states.get("event.edgellm_box_reply").attributes["text"]}


async def converse(hass, agent, text, **more):
    result = await call(hass, "conversation.process", True, text=text, agent_id=agent, **more)
    speech = result["response"]["speech"]["plain"]["speech"]
    return {"type": result["response"]["response_type"], "speech": speech, **result}


async def unlock(hass, agent, answer):
    asked = await converse(hass, agent, "Unlock the front door")
    before = hass.states.get("lock.front_door").state
    reply = await converse(hass, agent, answer, conversation_id=asked["conversation_id"])
    await hass.async_block_till_done()
    after = hass.states.get("lock.front_door").state
    await call(hass, "lock.lock", entity_id="lock.front_door")
    return [asked["speech"], asked["continue_conversation"], before, reply["speech"], after]


async def use_the_integrations(hass):
    from homeassistant.components import mqtt
    from homeassistant.components.homeassistant.exposed_entities import async_expose_entity

    entries, commands = hass.config_entries, []
    async with aiohttp.ClientSession() as session, session.get(f"http://{LOOPBACK}:{DAEMON_PORT}/api/tags") as reply:
        model = (await reply.json())["models"][0]["model"]
    direct = await flow(hass, entries.flow, "ollama", {"url": f"http://{LOOPBACK}:{DAEMON_PORT}"})
    for entry, kind, data in [
        (direct, "conversation", {"name": "Talk"}),
        (direct, "ai_task_data", {"name": "Task"}),
        (direct, "conversation", {"name": "House", "llm_hass_api": ["assist"]}),
    ]:
        await flow(hass, entries.subentries, (entry.entry_id, kind), {"model": model, **data})
    agents = set(hass.states.async_entity_ids("conversation"))
    await flow(
        hass, entries.flow, "llama_cpp", {"base_url": f"http://{LOOPBACK}:{DAEMON_PORT}/v1"}, {"chat_model": model}
    )
    (llama_cpp,) = set(hass.states.async_entity_ids("conversation")) - agents
    await mqtt.async_subscribe(hass, "house/#", core.callback(lambda sent: commands.append([sent.topic, sent.payload])))
    for entity, more in DEVICES.items():
        domain, name = entity.split(".")
        device = {"name": name.replace("_", " ").title(), "unique_id": name, "command_topic": f"house/{name}", **more}
        await mqtt.async_publish(hass, f"homeassistant/{domain}/{name}/config", json.dumps(device))
        await until(lambda: hass.states.get(entity))  # noqa: B023
        async_expose_entity(hass, "conversation", entity, True)
    structure = {
        "room": {"required": True, "selector": {"select": {"options": ["kitchen", "hall"]}}},
        "urgent": {"required": True, "selector": {"boolean": {}}},
    }
    task = {"entity_id": "ai_task.task", "task_name": "leak", "instructions": "The kitchen is flooded."}
    seen = {
        "ollama": await converse(hass, "conversation.talk", "What is the capital of France?"),
        "llama_cpp": await converse(hass, llama_cpp, "What is the capital of France?"),
        "task": (await call(hass, "ai_task.generate_data", True, structure=structure, **task))["data"],
        "absent": await converse(hass, "conversation.house", "Turn on the sauna"),
        "switching": await converse(hass, "conversation.house", "Turn on the kitchen light"),
    }
    await until(lambda: commands)
    seen |= {"light": hass.states.get("light.kitchen_light").state, "commands": list(commands)}
    seen["asking"] = await converse(hass, "conversation.house", "Which lights are on?")
    seen["later"] = await converse(hass, "conversation.house", "Turn on the hall light in 1 second")
    await until(lambda: hass.states.get("light.hall_light").state == "on")
    await call(hass, "lock.lock", entity_id="lock.front_door")
    return seen | {answer: await unlock(hass, "conversation.house", answer) for answer in ("no", "yes")}


async def ring_the_doorbell(hass):
    from homeassistant.components import mqtt

    messages = []
    hass.services.async_register("notify", "phone", core.callback(lambda call: messages.append(call.data["message"])))
    camera = {"name": "Porch", "unique_id": "porch", "topic": "porch/snapshot"}
    await mqtt.async_publish(hass, "porch/snapshot", PICTURE.read_bytes(), retain=True)
    await mqtt.async_publish(hass, "homeassistant/camera/porch/config", json.dumps(camera))
    await until(lambda: hass.states.get("camera.porch"))
    await until(lambda: hass.data["camera"].get_entity("camera.porch")._last_image)
    entry = await flow(hass, hass.config_entries.flow, "ollama", {"url": f"http://{LOOPBACK}:{SEEING_PORT}"})
    task = {"model": "smolvlm-256m-instruct:latest", "name": "Eyes"}
    await flow(hass, hass.config_entries.subentries, (entry.entry_id, "ai_task_data"), task)
    hass.bus.async_fire("ring")
    await until(lambda: messages)
    return {"doorbell": messages}


async def main():
    hass, complaints = await boot(), logging.Handler(logging.WARNING)
    warnings = []
    complaints.emit = lambda record: warnings.append(f"{record.name}: {record.getMessage()}")
    logging.getLogger().addHandler(complaints)
    try:
        seen = await use_the_device(hass) | await run_the_blueprint(hass) | await use_the_integrations(hass)
        seen |= await ring_the_doorbell(hass)
        print(json.dumps(seen | {"warnings": warnings}, default=str), flush=True)
    finally:
        print(*warnings, sep="\n", file=sys.stderr)
        await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main())
