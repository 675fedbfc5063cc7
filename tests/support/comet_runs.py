"""What the real Comet client has sent: read from its offline archives, or by a stand-in server.

The stand-in's replies were inferred from the client. They do not prove how the service behaves.
"""

import email
import gzip
import json
import threading
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from ray_trackers.sinks import CometSink

COMET_KEY = "c0me7" + "k" * 20


@dataclass
class Experiment:
    key: str
    series: dict = field(default_factory=lambda: defaultdict(list))
    params: dict = field(default_factory=dict)
    others: dict = field(default_factory=dict)
    system: dict = field(default_factory=dict)
    #: The type, name, step and content of each.
    assets: list = field(default_factory=list)
    #: Its project, workspace and tags.
    facts: dict = field(default_factory=dict)
    message_types: set = field(default_factory=set)

    @property
    def status(self):
        return self.others.get("status")

    def of_type(self, kind):
        return [asset[1:] for asset in self.assets if asset[0] == kind]

    def add_asset(self, kind, params, content):
        name, step = params.get("fileName") or params.get("figName"), params.get("step")
        if str(params.get("overwrite")).lower() == "true":
            self.assets = [asset for asset in self.assets if asset[:2] != (kind, name)]
        self.assets.append((kind, name, None if step is None else int(step), content))


class _Comet:
    def only_run(self):
        [run] = self.runs()
        return run

    def files(self, run):
        return {f"{n}/{asset[1]}": asset[3] for n, asset in enumerate(run.assets)}


class CometOffline(_Comet):
    def __init__(self, directory):
        self.directory = directory

    def sink(self, **options):
        return CometSink(False, project_name="tests", offline_directory=self.directory, **options)

    def runs(self):
        runs = {}
        for file in sorted(self.directory.glob("*.zip")):
            with zipfile.ZipFile(file) as archive:
                facts = json.loads(archive.read("experiment.json"))
                run = runs.setdefault(facts["offline_id"], Experiment(facts["offline_id"]))
                run.facts = run.facts or facts
                for line in archive.read("messages.json").splitlines():
                    _read(run, archive, **json.loads(line))
        return sorted(runs.values(), key=lambda run: run.others["Name"])


def _read(run, archive, type, payload, **_):
    run.message_types.add(type)
    if metric := payload.get("metric"):
        run.series[metric["metricName"]].append((metric["step"], metric["metricValue"]))
    elif param := payload.get("param") or payload.get("params"):
        run.params[param["paramName"]] = param["paramValue"]
    elif type == "log_other":
        run.others[payload["key"]] = payload["value"]
    elif type == "system_info":
        run.system[payload[type]["key"]] = payload[type]["value"]
    elif type == "file_upload":
        content = archive.read(payload["file_path"])
        run.add_asset(payload["upload_type"], payload["additional_params"], content)
    elif type == "remote_file":
        run.add_asset("remote", payload["additional_params"], payload["remote_uri"].encode())


class CometStandIn(_Comet):
    def __init__(self):
        self.experiments, self.artifacts = {}, []

    def sink(self, **options):
        return CometSink(project_name="tests", **{"api_key": COMET_KEY} | options)

    def runs(self):
        return list(self.experiments.values())

    def __enter__(self):
        comet = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                status, reply = comet._answer(urlsplit(self.path), self.headers, body)
                self.send_response(status)
                self.send_header("Content-Length", str(len(data := json.dumps(reply).encode())))
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = answer

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, url, headers, body):
        body = gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body
        sent = dict(parse_qsl(url.query)) | (json.loads(body) if body.startswith(b"{") else {})
        call, key = url.path.rpartition("/")[2], sent.get("experimentKey", sent.get("experimentId"))
        if url.path.endswith("/run"):
            return self._open(sent, is_new=url.path.endswith("add/run"))
        run = self.experiments.get(key)
        if call == "metric":
            for each in sent["values"]:
                run.series[each["metricName"]].append((each["step"], each["metricValue"]))
        elif call == "parameter":
            run.params |= {each["parameterName"]: each["parameterValue"] for each in sent["values"]}
        elif call == "log-other":
            run.others[sent["key"]] = sent["value"]
        elif call == "add-tags-to-experiment":
            run.facts["tags"] = sent["addedTags"]
        elif call == "upload":
            form = f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body
            content = email.message_from_bytes(form).get_payload(0).get_payload(decode=True)
            run.add_asset("artifact" if "artifactVersionId" in sent else "asset", sent, content)
        elif call == "upsert":
            self.artifacts.append((sent["artifactName"], sent["artifactType"], sent["alias"]))
        return 200, _REPLIES.get(call, {})

    def _open(self, sent, is_new):
        key = sent.get("previousExperiment") or sent["experimentKey"]
        if sent["apiKey"] != COMET_KEY:
            return 400, {"sdk_error_code": 90212}
        if is_new and key in self.experiments and not sent["getOrCreateEnabled"]:
            return 400, {"sdk_error_code": 90999}
        self.experiments.setdefault(key, Experiment(key))
        return 200, {"runId": "r", "project_id": "p", "focusUrl": f"{self.url}/team/tests/"}


_ARTIFACT = ("artifactId", "artifactName", "artifactType", "workspaceName")
_REPLIES = {
    "ver": {"version": "3.99.0"},
    "update": {"is_alive_beat_duration_millis": 10_000, "gpu_monitor_interval_millis": 60_000},
    "upsert": {"artifactId": "a", "artifactVersionId": "v", "previousVersion": None}
    | {"currentVersion": "1.0.0"},
    "version": {
        "artifact": dict.fromkeys(_ARTIFACT, "a") | {"tags": []},
        "artifactVersion": "1.0.0",
    }
    | {"alias": [], "tags": [], "artifactVersionId": "v", "sizeInBytes": 0, "experimentKey": "e"}
    | {"metadata": None},
}
