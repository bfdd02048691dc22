"""Loaded into the daemon: it notes how far each prompt gets, so that a result which never comes has its reason."""

import os

import tests.support.stalling.sitecustomize  # noqa: F401
from edge.mqtt.frontend import MqttFrontend
from edge.mqtt.responder import MqttResponder
from edge.scheduler.queue import JobQueue

notes = os.open(os.environ["SOAK_NOTES_FILE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def noting(owner, method, stage, correlation_of):
    original = getattr(owner, method)

    def noted(*arguments):
        original(*arguments)
        if correlation := correlation_of(*arguments):
            os.write(notes, b"%s %s\n" % (stage, correlation))

    setattr(owner, method, noted)


noting(MqttFrontend, "_accept", b"heard", lambda _, message, *rest: getattr(message.properties, "CorrelationData", b""))
noting(MqttFrontend, "_refuse", b"refused", lambda _, responder, error: responder.correlation)
noting(MqttResponder, "_send", b"answered", lambda responder, reply: responder.correlation)
noting(JobQueue, "submit", b"accepted", lambda _, job: getattr(job.responder, "correlation", b""))
