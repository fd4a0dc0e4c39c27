"""A browser without scripts: it keeps cookies, reads pages and sends their forms."""

from html.parser import HTMLParser

from fastapi.testclient import TestClient

from tinyship_service.console import visits

MARKUP = '"><img src=x onerror=alert(1)>&'


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.location = response.status_code, response.headers.get("location")
        self.response, self.elements, self._texts = response, [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def all(self, tag, attribute):
        return [found[attribute] for name, found in self.elements if name == tag and attribute in found]

    def hidden(self):
        return {a["name"]: a["value"] for _, a in self.elements if a.get("type") == "hidden"}


class Visitor:
    def __init__(self, bench, app=None, **options):
        self.http = TestClient(app or bench.app, follow_redirects=False, **options)

    @classmethod
    def with_role(cls, bench, role):
        return cls(bench).sign_in(
            bench.call("POST", "/tokens", json={"name": f"a-{role}", "role": role})["token"]
        )

    @property
    def cookie(self):
        return self.http.cookies.get(visits.COOKIE, "")

    @property
    def signed_in(self):
        return self.get("/").status == 200

    def get(self, path, **query):
        return Page(self.http.get(path, params=query or None))

    def post(self, path, files=None, headers=None, **fields):
        data = {"csrf": visits.csrf_token(self.cookie)} | fields
        return Page(self.http.post(path, data=data, files=files, headers=headers))

    def sign_in(self, token):
        assert self.post("/sign-in", **self.get("/sign-in").hidden(), token=token).location == "/"
        return self
