"""The OpenAPI document is valid, and says what the server does."""

import base64
import json
import unittest

import jsonschema
import openapi_spec_validator
from frontends import QUICK, FrontendTest, Image, file_of

GENERATE = QUICK | {"prompt": "hills", "steps": 2, "seed": 1, "previewInterval": 1}
IMAGES = {"prompt": "hills", "size": "32x32", "num_inference_steps": 4, "priority": "high"}


def closed(schema):
    """The document leaves room for later fields, and so would pass one that it forgot."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    more = {"additionalProperties": False} if "properties" in schema else {}
    return {key: closed(value) for key, value in schema.items()} | more


class OpenApi(FrontendTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.document = json.loads(cls.server.get("/openapi.json"))
        cls.components = closed(cls.document["components"])

    def expect_fit(self, value, schema):
        jsonschema.Draft202012Validator(schema | {"components": self.components}).validate(value)

    def exchange(self, path, body=None, headers=None, status=200):
        """Checks a request and its reply against their operation, and returns the reply's JSON."""
        operation = self.document["paths"][path]["get" if body is None else "post"]
        if isinstance(body, dict):
            self.expect_fit(body, operation["requestBody"]["content"]["application/json"]["schema"])
        reply = self.call(path.format(model="postcard"), body, headers)
        text = reply.read().decode()
        self.assertEqual(reply.status, status, text)
        response = operation["responses"].get(str(status), self.components["responses"]["Error"])
        kind = reply.headers.get_content_type()
        if kind == "text/event-stream":
            lines = [line for line in text.splitlines() if line.startswith("data: ")]
            values = [json.loads(line.removeprefix("data: ")) for line in lines]
        else:
            values = [text if kind == "text/plain" else json.loads(text)]
        self.assertTrue(values)
        for value in values:
            self.expect_fit(value, response["content"][kind]["schema"])
        return values

    def test_it_is_valid(self):
        openapi_spec_validator.OpenAPIV31SpecValidator(self.document).validate()

    def test_every_get_fits(self):
        paths = [path for path, methods in self.document["paths"].items() if "get" in methods]
        self.assertLessEqual(
            {"/api/model-list", "/api/adapters", "/v1/models", "/readyz", "/healthz"}, set(paths)
        )
        for path in paths:
            with self.subTest(path):
                self.exchange(path)

    def test_posts_fit(self):
        events = self.exchange("/api/generate", GENERATE | {"metadata": True})
        last = {kind: body for event in events for kind, body in event.items()}
        self.assertEqual(last.keys(), {"progress", "preview", "image", "chunk", "summary"})
        self.exchange("/api/tokens", {"prompt": "green hills"})
        file = base64.b64decode(last["chunk"]["data"])
        (recipe,) = self.exchange("/api/recipe", file, {"Content-Type": "image/png"})
        self.assertEqual(recipe["request"]["prompt"], "hills")
        self.exchange("/api/complete", {"prompt": "a", "maxTokens": 1}, status=400)
        for more in ({}, {"response_format": "url"}, {"stream": True, "partial_images": 1}):
            self.exchange("/v1/images/generations", IMAGES | more)
        self.exchange("/v1/images/generations", IMAGES | {"n": 1000}, status=400)

        start = file_of(Image.new("RGB", (32, 32)))
        edit = self.client.images.with_raw_response.edit(image=start, prompt="", extra_body=IMAGES)
        self.expect_fit(json.loads(edit.text), {"$ref": "#/components/schemas/ImagesResponse"})

    def test_a_reply_can_fail_to_fit(self):
        for wrong in ({"nmae": "postcard"}, {"limits": {"maxSide": "large"}}):
            with self.assertRaises(jsonschema.ValidationError):
                self.expect_fit(wrong, {"$ref": "#/components/schemas/ModelInfo"})

    def test_v1_knows_every_field_that_it_lists(self):
        for name in self.components["schemas"]["ImageGeneration"]["properties"]:
            # Without a prompt nothing is made. A known name is suggested for its own misspelling.
            reply = self.call("/v1/images/generations", {f"{name}_": 1})
            self.assert_refused(reply, 400, f"(did you mean {name}?)")


if __name__ == "__main__":
    unittest.main()
