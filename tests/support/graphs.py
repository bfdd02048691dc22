"""Watches what OpenVINO is asked to compile, and stands in for a GPU with its CPU."""

from npu.openvino.runtime import opset, ov


def pretend_gpu(monkeypatch):
    """Returns a list that gets the kinds of nodes, and the settings, of each graph that is compiled for it."""
    compile_model, get_property, compiled = ov.Core.compile_model, ov.Core.get_property, []

    def on_cpu(core, model, device, config):
        if device != "GPU":
            return compile_model(core, model, device, config)
        compiled.append(([node.get_type_name() for node in model.get_ops()], config))
        return compile_model(core, model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    monkeypatch.setattr(ov.Core, "available_devices", ["CPU", "GPU"])
    monkeypatch.setattr(ov.Core, "compile_model", on_cpu)
    monkeypatch.setattr(ov.Core, "get_property", lambda *asked: "Arc" if asked[1] == "GPU" else get_property(*asked))
    return compiled


def report_peaks(monkeypatch, passed_over=()):
    """Gives each graph that is compiled a last output with the largest magnitude in each of its nodes."""
    compile_model = ov.Core.compile_model

    def with_peaks(core, model, *arguments):
        floats = [node for node in model.get_ops() if node.get_type_name() not in ("Result", "Constant", *passed_over)]
        floats = [value for node in floats for value in node.outputs() if value.element_type == ov.Type.f32]
        each = [opset.reduce_max(opset.reshape(opset.absolute(node), [-1], False), [0], True) for node in floats]
        peak = opset.concat(each, 0)
        peak.output(0).set_names({"peaks"})
        model.add_results([opset.result(peak)])
        return compile_model(core, model, *arguments)

    monkeypatch.setattr(ov.Core, "compile_model", with_peaks)


def requests_of(executor):
    """An Intel executor's."""
    return [part.request for runner in executor.runners.values() for parts in runner.parts.values() for part in parts]
