"""A model server on loopback that knows the answers, takes its time, and serves one request at a time."""

import base64
import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer

import cv2
import numpy as np

from vpr_audit_ros.images.codec import Picture


def fingerprint(image: Picture) -> np.ndarray:
    """Of unit length, and much the same after the judge has resized the image."""
    small = cv2.resize(image.rgb(), (16, 12), interpolation=cv2.INTER_AREA).ravel().astype(float)
    return (small - small.mean()) / np.linalg.norm(small - small.mean())


def look_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Enough for the self-test's drawings."""
    return bool(a @ b > 0.9)


def serve(seconds: float, is_same: Callable[[np.ndarray, np.ndarray], bool], calls: list[float]) -> str:
    """Returns the URL, and adds each call's duration to `calls`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            start = time.monotonic()
            parts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
            urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
            same = is_same(*(fingerprint(Picture(base64.b64decode(url.partition(",")[2]))) for url in urls))
            message = {"role": "assistant", "content": json.dumps({"is_same_place": same, "reasoning": "simulated"})}
            time.sleep(max(start + seconds - time.monotonic(), 0))
            calls.append(time.monotonic() - start)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

        def log_message(self, *_: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
