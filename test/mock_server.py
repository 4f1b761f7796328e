"""An OpenAI-compatible server on loopback that compares colours, or misbehaves to order."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import same_colours

from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.settings import Settings


def completion(content, logprobs=None, **message):
    message = {"role": "assistant", "content": content, **message}
    return 200, {"choices": [{"index": 0, "finish_reason": "stop", "message": message, "logprobs": logprobs}]}


def verdict(same, reasoning="by colour"):
    return completion(json.dumps({"is_same_place": same, "reasoning": reasoning}))


def images_of(request):
    parts = [part for part in request["messages"][0]["content"] if part["type"] == "image_url"]
    return [Picture(base64.b64decode(part["image_url"]["url"].partition(",")[2])) for part in parts]


def honest(request, reasoning="by colour"):
    return verdict(same_colours(*images_of(request)), reasoning)


def enforcing(pieces):
    """A server that keeps to the schema, and streams these pieces when it is asked to."""

    def reply(request):
        if request.get("stream"):
            return 200, iter(pieces)
        keys = request["response_format"]["json_schema"]["schema"]["properties"]
        forced = {name: kind["enum"][0] for name, kind in keys.items() if "enum" in kind}
        return completion(json.dumps({"is_same_place": False, "reasoning": "whole"} | forced))

    return reply


class MockServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.requests, self.keys = honest, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has timed out is gone by the time of the reply."""

    def settings(self, **changes):
        return Settings(judge="server", url=self.url, **changes)

    def after_self_test(self, reply):
        """The self-test ends with its first accept."""
        first = len(self.requests) + 4
        self.reply = lambda request: (honest if len(self.requests) <= first else reply)(request)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.keys.append(self.headers["Authorization"])
        status, body, *headers = self.server.reply(request)
        if not isinstance(body, dict | list | str):
            self._stream(body)
            return
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Type", "application/json"), ("Content-Length", len(data)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, pieces):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for piece in pieces:
            choice = {"delta": {"content": piece}} if isinstance(piece, str) else {"delta": {}} | piece
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

    def log_message(self, *_):
        pass
