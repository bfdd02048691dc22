name: edgellm
slug: edgellm
version: "0.1.0"
description: A small language model as a local voice agent
arch: [aarch64, amd64]
startup: application
init: true
timeout: 90
uart: true  # for serial power meters
services: ["mqtt:want"]
ports:
  11434/tcp: null
ports_description:
  11434/tcp: The status page and the HTTP interface, for other machines
backup_exclude: ["edgellm/models", "hub", "state/edgellm/prefixes"]
options:
  model: qwen3.5:4b
  http_token: null
  node: home-assistant
  language: en
  home_guarded: []
  home_blinds: []
schema:
  model: str
  http_token: password
  node: match(^[A-Za-z0-9_-]{1,64}$)
  language: str?
  home: list(on|off)?
  home_examples: list(auto|on|off)?
  home_confirm: list(unmatched|always)?
  home_guarded: [str]
  home_blinds: [str]
  record_house: bool?
  score_house: bool?
  context: int(2,)?
  image_tokens: int(0,16384)?
  threads: int(1,)?
  meter: str?
  max_watts: float?
  estimate_idle_watts: float?
  estimate_core_watts: float?
