"""A server on the loopback address that answers as Zenodo, the GDC and a plain file store do."""

import hashlib
import io
import json
import threading
import zipfile
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

GDC_PAGE = 7
LONGEST_REQUEST_LINE = 4094


def md5(content):
    return hashlib.md5(content).hexdigest()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


class Providers(ThreadingHTTPServer):
    """`faults[path]` says what goes wrong with the next GETs of a path, one item for each:

    a status, or a status and its Retry-After; "cut", to hang up after half of the body; "whole",
    to ignore the range; "shifted", to send another range; "flipped", to change a byte;
    "page", to send a web page.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.hits, self.faults = {}, [], defaultdict(list)
        self.log = []
        """The path and range of each GET."""
        self.before_sending = lambda path: None

    def add_zenodo(self, record, name, content, licence="cc-by-nc-4.0"):
        path = f"/api/records/{record}/files/{name}/content"
        file = {"key": name, "size": len(content), "checksum": f"md5:{md5(content)}"}
        files = [file | {"links": {"self": self.url + path}}]
        listed = {"metadata": {"license": {"id": licence}} if licence else {}, "files": files}
        self.files |= {path: content, f"/api/records/{record}": json.dumps(listed).encode()}
        return path

    def add_gdc(self, name, content, project="TCGA-COAD", strategy="Diagnostic Slide"):
        file_id = md5(f"{len(self.hits)}".encode())
        self.hits.append(
            {"file_id": file_id, "file_name": name, "md5sum": md5(content)}
            | {"file_size": len(content), "experimental_strategy": strategy}
            | {"cases.project.project_id": project}
        )
        self.files[f"/data/{file_id}"] = content
        return f"/data/{file_id}"

    def add_listing(self, folder, files):
        self.files |= {f"{folder}/{name}": content for name, content in files.items()}
        lines = "".join(f"{md5(content)} *{name}\n" for name, content in files.items())
        self.files[f"{folder}/checksums.md5"] = lines.encode()

    def list_bucket(self, query):
        """As S3's ListObjectsV2, two keys at a time. Keys with a 2 were uploaded in parts."""
        keys = sorted(path[1:] for path in self.files if path[1:].startswith(query["prefix"][0]))
        end = int(query.get("continuation-token", [0])[0]) + 2
        body = f"<NextContinuationToken>{end}</NextContinuationToken>" if keys[end:] else ""
        for key in keys[end - 2 : end]:
            content = self.files[f"/{key}"]
            tag = f"{'0' * 32}-2" if "2" in key else md5(content)
            body += f"<Contents><Key>{key}</Key><ETag>&quot;{tag}&quot;</ETag>"
            body += f"<Size>{len(content)}</Size></Contents>"
        space = "http://s3.amazonaws.com/doc/2006-03-01/"
        return f'<ListBucketResult xmlns="{space}">{body}</ListBucketResult>'.encode()

    def ranges(self, path):
        return [asked for each, asked in self.log if each == path]

    def search(self, query):
        def passes(hit, rule):
            if rule["op"] == "and":
                return all(passes(hit, each) for each in rule["content"])
            return hit[rule["content"]["field"]] in rule["content"]["value"]

        filters = json.loads(query["filters"][0])
        hits = sorted((h for h in self.hits if passes(h, filters)), key=lambda h: h["file_id"])
        start, size = int(query.get("from", [0])[0]), min(int(query["size"][0]), GDC_PAGE)
        page = [{f: h[f] for f in query["fields"][0].split(",")} for h in hits[start:][:size]]
        pagination = {"count": len(page), "total": len(hits), "from": start, "size": size}
        return json.dumps({"data": {"hits": page, "pagination": pagination}}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(unquote(self.path))
        self.begin(404 if content is None else 200, {"Content-Length": len(content or b"")})

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        path, asked = unquote(address.path), self.headers["Range"]
        server.log.append((path, asked))
        fault = server.faults[path].pop(0) if server.faults[path] else None
        if isinstance(fault, int):
            return self.begin(fault, {})
        if isinstance(fault, tuple):
            return self.begin(fault[0], {"Retry-After": fault[1]})
        if len(self.requestline) > LONGEST_REQUEST_LINE:
            return self.begin(414, {})
        if fault == "page":
            self.begin(200, {"Content-Type": "text/html", "Content-Length": 6})
            return self.wfile.write(b"<html>")
        answer = {"/files": server.search, "/": server.list_bucket}.get(path)
        content = answer(parse_qs(address.query)) if answer else server.files.get(path)
        if content is None:
            return self.begin(404, {})
        status, headers = 200, {}
        if asked and fault != "whole":
            start = int(asked.removeprefix("bytes=").removesuffix("-")) - (fault == "shifted")
            if start >= len(content):
                return self.begin(416, {})
            unit = "" if path.startswith("/data/") else "bytes "
            headers = {"Content-Range": f"{unit}{start}-{len(content) - 1}/{len(content)}"}
            status, content = 206, content[start:]
        if fault == "flipped":
            content = bytes([content[0] ^ 1]) + content[1:]
        server.before_sending(path)
        self.begin(status, headers | {"Content-Length": len(content)})
        with suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)
        return None

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Providers() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
