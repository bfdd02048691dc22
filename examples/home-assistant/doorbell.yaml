blueprint:
  name: Who is at the door?
  description: When the doorbell rings, a model that sees describes the camera's picture, and a phone gets one sentence.
  domain: automation
  input:
    triggers:
      name: The doorbell rings
      selector:
        trigger:
    camera:
      name: Camera
      selector:
        entity:
          filter:
            domain: camera
    task:
      name: AI Task
      description: The Ollama integration's, for an edgellm model that sees.
      selector:
        entity:
          filter:
            domain: ai_task
    phone:
      name: The phone's notify action
      description: Such as notify.mobile_app_pixel.
      selector:
        text:
    question:
      name: Question
      default: What is in this picture? Answer in one sentence.
      selector:
        text:
    fallback:
      name: If there is no answer
      default: Someone is at the door.
      selector:
        text:

# A second ring while the first is described adds nothing.
mode: single
max_exceeded: silent
triggers: !input triggers
variables:
  camera: !input camera
  fallback: !input fallback
actions:
  - action: ai_task.generate_data
    continue_on_error: true
    response_variable: seen
    data:
      entity_id: !input task
      task_name: doorbell
      instructions: !input question
      attachments:
        - media_content_id: "media-source://camera/{{ camera }}"
          media_content_type: image/jpeg
  # The answer is only shown. Whatever a visitor holds up to the camera can change it.
  - action: !input phone
    data:
      title: Doorbell
      message: "{{ (seen.data | string | trim if seen is defined else '') or fallback }}"
