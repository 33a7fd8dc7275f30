"""Holds what a fake was sent and what it answered against the cloud's published schemas.

Each function takes a fake's `exchanges`, and yields the place of every field that its schema does not have.
"""

import functools
import json
import re
from importlib import resources
from xml.etree import ElementTree


def aws(exchanges):
    """By botocore's models. botocore itself refuses to send a request that does not fit them."""
    import botocore.session

    model_of = functools.cache(botocore.session.get_session().get_service_model)
    for service, action, reply in exchanges:
        shape = model_of(service).operation_model(action).output_shape
        if service == "ec2":
            yield from _in_xml(ElementTree.fromstring(reply), shape, action)
        else:
            yield from _in_json(json.loads(reply), shape, action)


def _members(shape):
    return {member.serialization.get("name", name): member for name, member in shape.members.items()} if shape else {}


def _in_xml(element, shape, path):
    for child in element:
        name = child.tag.rpartition("}")[2]
        if shape and shape.type_name == "list":
            yield from _in_xml(child, shape.member, f"{path}[]")
        elif member := _members(shape).get(name):
            yield from _in_xml(child, member, f"{path}.{name}")
        elif "." in path or name not in ("requestId", "return"):  # these two come with every reply
            yield f"{path}.{name}"


def _in_json(value, shape, path):
    for name, inner in value.items() if shape.type_name == "structure" else ():
        member = _members(shape).get(name)
        yield from _in_json(inner, member, f"{path}.{name}") if member else [f"{path}.{name}"]


def azure(exchanges):
    """By the SDK's models. AKS is left out, since its SDK is not among ours."""
    from azure.mgmt.compute import models as compute
    from azure.mgmt.network import models as network

    kinds = {
        "disks": compute.Disk,
        "natGateways": network.NatGateway,
        "networkInterfaces": network.NetworkInterface,
        "networkSecurityGroups": network.NetworkSecurityGroup,
        "publicIPAddresses": network.PublicIPAddress,
        "retrieveBootDiagnosticsData": compute.RetrieveBootDiagnosticsDataResult,
        "routeTables": network.RouteTable,
        "securityRules": network.SecurityRule,
        "skus": compute.ResourceSku,
        "subnets": network.Subnet,
        "versions": compute.VirtualMachineImageResource,
        "virtualMachines": compute.VirtualMachine,
        "virtualNetworks": network.VirtualNetwork,
    }
    for _, path, *bodies in exchanges:
        if "/managedClusters/" not in path:
            kind = next(kinds[part] for part in reversed(path.split("/")) if part in kinds)
            for body in filter(None, bodies):
                for item in body if isinstance(body, list) else body.get("value", [body]):
                    yield from _in_model(kind(item), kind.__name__)


def _in_model(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _in_model(item, f"{path}[]")
    elif fields := getattr(value, "_attr_to_rest_field", None):
        attributes = {field._rest_name: attribute for attribute, field in fields.items()}
        for name in value:
            known = name in attributes
            yield from _in_model(getattr(value, attributes[name]), f"{path}.{name}") if known else [f"{path}.{name}"]


def gcp(exchanges):
    """By Google's discovery documents, which also give each route, type and enumeration."""
    for method, path, sent, answered in exchanges:
        schemas, routes = _discovery("compute" if path.startswith("/compute/") else "container")
        route = next(
            (route for pattern, route in routes if route["httpMethod"] == method and pattern.fullmatch(path)), None
        )
        if route is None:
            yield f"{method} {path}"
            continue
        for body, schema in ((sent, route.get("request")), (answered, route["response"])):
            yield from _in_discovery(body, schema, schemas, schema["$ref"]) if body else ()


@functools.cache
def _discovery(api):
    file = resources.files("googleapiclient") / f"discovery_cache/documents/{api}.v1.json"
    document = json.loads(file.read_text())

    def routes(node):
        for route in node.get("methods", {}).values():
            yield re.compile(re.sub(r"\{.*?\}", "[^/]+", f"/{document['servicePath']}{route['flatPath']}")), route
        for inner in node.get("resources", {}).values():
            yield from routes(inner)

    return document["schemas"], list(routes(document))


_PYTHON = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int, "number": (int, float)}


def _in_discovery(value, schema, schemas, path):
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    if not isinstance(value, _PYTHON[schema["type"]]) or ("enum" in schema and value not in schema["enum"]):
        yield f"{path} is {value!r}"
    elif isinstance(value, list):
        for item in value:
            yield from _in_discovery(item, schema["items"], schemas, f"{path}[]")
    elif isinstance(value, dict):
        for name, inner in value.items():
            member = schema.get("properties", {}).get(name) or schema.get("additionalProperties")
            yield from _in_discovery(inner, member, schemas, f"{path}.{name}") if member else [f"{path}.{name}"]
