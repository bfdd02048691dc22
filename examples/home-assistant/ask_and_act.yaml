blueprint:
  name: Ask edgellm, then act
  description: Sends a question over MQTT, waits for the reply with its id, and runs your actions with `answer` set.
  domain: automation
  input:
    triggers:
      name: When
      selector:
        trigger:
    question:
      name: Question
      selector:
        template:
    node:
      name: Node
      description: The daemon's name in its topics.
      selector:
        text:
    reply:
      name: The device's Reply event
      selector:
        entity:
          filter:
            domain: event
            integration: mqtt
    patience:
      name: Seconds to wait
      default: 120
      selector:
        number:
          min: 1
          max: 3600
    actions:
      name: Then
      description: Use `{{ answer }}`. They do not run after an error or a timeout.
      selector:
        action:

mode: queued
triggers: !input triggers
variables:
  question: !input question
  node: !input node
  reply: !input reply
actions:
  - variables:
      request_id: "ha-{{ context.id }}"
  - action: mqtt.publish
    data:
      topic: "edgellm/{{ node }}/prompt"
      qos: 1
      payload: "{{ {'id': request_id, 'prompt': question | string} | tojson }}"
  # A template, unlike a trigger, also sees a reply that came before the wait began.
  - wait_template: "{{ is_state_attr(reply, 'id', request_id) }}"
    timeout:
      seconds: !input patience
    continue_on_timeout: false
  - condition: template
    value_template: "{{ is_state_attr(reply, 'id', request_id) and is_state_attr(reply, 'event_type', 'done') }}"
  - variables:
      answer: "{{ state_attr(reply, 'text') }}"
  - sequence: !input actions
