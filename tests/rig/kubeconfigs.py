"""The table of kubeconfigs. `@one@` and its like are the witness's addresses, and `@here@` is the case's folder."""

import base64
import json
from dataclasses import dataclass, field

import yaml

from tests.rig.witness import AUTHORITY, RENEWED, STRANGER, certificate, id_token

V1, BETA = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
ALICE, BOB, FRESH = certificate("alice"), certificate("bob"), id_token("fresh", 86400)
USUAL = {"server": "one", "namespace": "default", "authorization": "Bearer s3cret", "certificate": None, "way": None}


def inline(content):
    return base64.b64encode(content).decode()


def config(cluster=(), user=None, name="a", current="a", **context):
    cluster = {"server": "https://@one@", "certificate-authority-data": inline(AUTHORITY.certificate)} | dict(cluster)
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": current,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": "s3cret"} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }


@dataclass
class Case:
    main: object
    """The file `a/config`, as a dict or as text."""
    expected: dict | str = field(default_factory=dict)
    """How the request differs from USUAL, or words of our refusal where kubectl fails too."""
    files: dict = field(default_factory=dict)
    variable: str | None = "@here@/a/config"
    flags: dict = field(default_factory=dict)
    encoding: str = "utf-8"
    env: dict = field(default_factory=dict)


def plugin(status, *, version=V1, script=None, user=(), cluster=(), expected=(), **settings):
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    settings = {"command": "./plugin", "apiVersion": V1, "interactiveMode": "Never"} | settings
    script = '#!/bin/sh\nprintf %s "$KUBERNETES_EXEC_INFO" > "$HOME/asked"\n' + (
        script or f"cat <<END\n{answer}\nEND\n"
    )
    expected = expected if isinstance(expected, str) else dict(expected)
    return Case(
        config(cluster, {"exec": settings, **dict(user)}), expected, {"a/plugin": script, "bin/on-path": script}
    )


def oidc(**more):
    settings = {"idp-issuer-url": "https://@two@/issuer", "client-id": "c", "client-secret": "s3cret"}
    settings["idp-certificate-authority-data"] = inline(AUTHORITY.certificate)
    settings |= {name.replace("_", "-"): value for name, value in more.items()}
    return config(user={"auth-provider": {"name": "oidc", "config": settings}})


def pem(pair):
    return {"clientCertificateData": pair.certificate.decode(), "clientKeyData": pair.key.decode()}


TEXT = yaml.safe_dump(config(namespace="shop"))
SHOP = {"namespace": "shop"}
TOKEN = {"token": "s3cret"}
OTHER = config({"server": "https://@two@"}, {"token": "other"}, "b", "b", namespace="other")
AS_OTHER = {"server": "two", "authorization": "Bearer other", "namespace": "other"}
BOTH = "@here@/a/config:@here@/b/config"
NO_CA = {"certificate-authority-data": None}
ALICE_INLINE = {"client-certificate-data": inline(ALICE.certificate), "client-key-data": inline(ALICE.key)}
AS_ALICE = {"certificate": "alice", "authorization": None}
EVERY_AS = {"as": "nobody", "as-uid": "7", "as-groups": ["g1", "g 2"], "as-user-extra": {"a.io/b%c": ["x", "z"]}}
IMPERSONATED = {
    "impersonate-user": "nobody",
    "impersonate-uid": "7",
    "impersonate-group": "g1 | g 2",
    "impersonate-extra-a.io%2fb%25c": "x | z",
}
SAME_NAMES = config({"server": "https://@two@"}, {"token": "other", "as": "x"}, namespace="other")

CASES = {
    # Finding and merging.
    "the first current-context wins": Case(TEXT, SHOP, {"b/config": OTHER}, BOTH),
    "an empty current-context gives way": Case(config(current=""), AS_OTHER, {"b/config": OTHER}, BOTH),
    "the first entry of a name wins whole": Case(config(), {}, {"b/config": SAME_NAMES}, BOTH),
    "a context uses another file's entries": Case(
        {"current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "b", "user": "b"}}]},
        AS_OTHER | {"namespace": "default"},
        {"b/config": OTHER},
        BOTH,
    ),
    "missing, empty and repeated files are passed over": Case(
        TEXT, SHOP, {"empty": "", "comment": "# nothing\n"}, ":missing:empty:comment:a/config::a/config"
    ),
    "a damaged second file": Case(TEXT, "not valid YAML at line", {"b/config": "token: s3cret: ["}, BOTH),
    "the home folder": Case("", SHOP, {".kube/config": TEXT}, None),
    "an empty KUBECONFIG": Case("", SHOP, {".kube/config": TEXT}, ""),
    "a tilde is not expanded": Case("", "no such file", {".kube/config": TEXT}, "~/.kube/config"),
    "--kubeconfig wins": Case(TEXT, AS_OTHER, {"b:c": OTHER}, flags={"kubeconfig": "b:c"}),
    "--kubeconfig is missing": Case(TEXT, "no such file", flags={"kubeconfig": "missing"}),
    "--context": Case(TEXT, AS_OTHER, {"b/config": OTHER}, BOTH, {"context": "b"}),
    "--context is unknown": Case(TEXT, "no context 'b'", flags={"context": "b"}),
    "no current-context": Case(config(current=""), "no current-context"),
    "an unknown cluster": Case(config() | {"clusters": None}, "no cluster 'a'"),
    "an unknown user": Case(config() | {"users": []}, "no credential"),
    "one name twice": Case(config() | {"users": config()["users"] * 2}, "two of its users"),
    # Encodings.
    "JSON with tabs": Case(json.dumps(config(), indent="\t")),
    "a byte order mark": Case(TEXT, SHOP, encoding="utf-8-sig"),
    "JSON with a byte order mark": Case(json.dumps(config()), encoding="utf-8-sig"),
    "UTF-16 and CRLF, from PowerShell": Case("\ufeff" + TEXT.replace("\n", "\r\n"), SHOP, encoding="utf-16-le"),
    "big-endian UTF-16": Case("\ufeff" + TEXT, SHOP, encoding="utf-16-be"),
    "Latin-1": Case("# Größe\n" + TEXT, "not text in UTF-8", encoding="latin-1"),
    "a tab after a colon": Case(TEXT.replace("token: ", "token:\t"), SHOP),
    "only the first document": Case(f"---\n{TEXT}---\n{yaml.safe_dump(OTHER)}", SHOP),
    "a key twice": Case(TEXT.replace("    namespace: shop", "    namespace: x\n    namespace: shop"), SHOP),
    "anchors and merges": Case("x: &x {token: s3cret}\n" + TEXT.replace("token: s3cret", "<<: *x"), SHOP),
    "a date is text": Case(TEXT.replace("namespace: shop", "namespace: 2026-01-02"), {"namespace": "2026-01-02"}),
    "base 60 is text": Case(TEXT.replace("s3cret", "12:30"), SHOP | {"authorization": "Bearer 12:30"}),
    "a number is not": Case(TEXT.replace("namespace: shop", "namespace: 12"), "context.namespace is not valid"),
    "nor one with an exponent": Case(
        TEXT.replace("namespace: shop", "namespace: 1e3"), "context.namespace is not valid"
    ),
    "n is false": Case(TEXT.replace("    server:", "    insecure-skip-tls-verify: n\n    server:"), SHOP),
    "nulls, unknown fields and no kind": Case(
        config({"Server": "x"}, TOKEN | {"exec": None, "As": "x"}, namespace=None) | {"kind": None, "preferences": {}}
    ),
    "another kind": Case(config() | {"kind": "Secret"}, "kind is not valid"),
    "wrapped base64": Case(config({"certificate-authority-data": base64.encodebytes(AUTHORITY.certificate).decode()})),
    # The cluster.
    "a path in the server": Case(config({"server": "https://@one@/k8s/c-1/"}), {"server": "one/k8s/c-1"}),
    "a login in the server": Case(config({"server": "https://u:p@@one@"}), {"authorization": "Basic dTpw"}),
    "plain HTTP gets no credential": Case(
        config({"server": "http://@plain@"}, TOKEN | {"as": "x"}),
        {"server": "plain", "authorization": None, "impersonate-user": "x"},
    ),
    "no scheme": Case(config({"server": "@plain@"}), {"server": "plain", "authorization": None}),
    "a CA beside its own kubeconfig": Case(
        {"current-context": "a"},
        {},
        {"b/config": config(NO_CA | {"certificate-authority": "../b/ca"}), "b/ca": b"# \xe4\n" + AUTHORITY.certificate},
        BOTH,
    ),
    "a bundle": Case(config({"certificate-authority-data": inline(STRANGER.certificate + AUTHORITY.certificate)})),
    "a missing CA": Case(config(NO_CA | {"certificate-authority": "ca"}), "a/ca: No such file"),
    "a CA that is none": Case(config({"certificate-authority-data": "bm8="}), "no PEM certificate"),
    "two CAs": Case(config({"certificate-authority": "ca"}), "has both", {"a/ca": AUTHORITY.certificate}),
    "another CA": Case(config({"certificate-authority-data": inline(STRANGER.certificate)}), "verify failed"),
    "the system's CAs": Case(config(NO_CA), {}, {"ca": AUTHORITY.certificate}, env={"SSL_CERT_FILE": "@here@/ca"}),
    "insecure-skip-tls-verify": Case(config(NO_CA | {"insecure-skip-tls-verify": True})),
    "that and a CA": Case(config({"insecure-skip-tls-verify": True}), "both a CA and insecure"),
    "tls-server-name": Case(config({"server": "https://@named@", "tls-server-name": "hub.test"}), {"server": "named"}),
    "a wrong tls-server-name": Case(config({"tls-server-name": "other.test"}), "mismatch"),
    "disable-compression": Case(config({"disable-compression": True}), {"compressed": False}),
    "proxy-url": Case(config({"proxy-url": "http://u:p@@proxy@"}), {"way": "CONNECT 127.0.0.1 dTpw"}),
    "a proxy in the environment": Case(
        config({"server": "https://hub.test"}), {"way": "CONNECT hub.test"}, env={"HTTPS_PROXY": "@proxy@"}
    ),
    "SOCKS, with tls-server-name": Case(
        config({"server": "https://far.test", "tls-server-name": "hub.test", "proxy-url": "socks5://@proxy@"}),
        {"way": "SOCKS far.test"},
    ),
    "another kind of proxy": Case(config({"proxy-url": "ftp://@proxy@"}), "proxy-url must begin"),
    # The user.
    "tokenFile": Case(config(user={"tokenFile": "token"}), {}, {"a/token": "s3cret\r\n"}),
    "tokenFile comes before token": Case(config(user={"token": "old", "tokenFile": "t"}), {}, {"a/t": "s3cret"}),
    "token stands in for a missing tokenFile": Case(config(user=TOKEN | {"tokenFile": "missing"})),
    "a missing tokenFile": Case(config(user={"tokenFile": "missing"}), "cannot read"),
    "a password": Case(config(user={"username": "u", "password": "p"}), {"authorization": "Basic dTpw"}),
    "a password and a token": Case(config(user=TOKEN | {"username": "u", "password": "p"}), "both token and username"),
    "an inline certificate": Case(config(user=ALICE_INLINE), AS_ALICE),
    "a certificate in files, and a token": Case(
        config(user=TOKEN | {"client-certificate": "crt", "client-key": "@here@/key"}),
        {"certificate": "alice"},
        {"a/crt": ALICE.certificate, "key": ALICE.key},
    ),
    "a certificate with no key": Case(config(user=ALICE_INLINE | {"client-key-data": None}), "neither client-key"),
    "another's key": Case(config(user=ALICE_INLINE | {"client-key-data": inline(BOB.key)}), "not a matching pair"),
    "as, as-uid, as-groups and as-user-extra": Case(config(user=TOKEN | EVERY_AS), IMPERSONATED),
    "a name beyond ASCII": Case(
        config(user=TOKEN | {"as": "jörg"}), {"impersonate-user": "jörg".encode().decode("latin-1")}
    ),
    "--as replaces only the name": Case(
        config(user=TOKEN | EVERY_AS), IMPERSONATED | {"impersonate-user": "x"}, flags={"as": "x"}
    ),
    "--as-group and --as-uid": Case(
        config(user=TOKEN | EVERY_AS),
        IMPERSONATED | {"impersonate-group": "a,b", "impersonate-uid": "8"},
        flags={"as-group": "a,b", "as-uid": "8"},
    ),
    "--as-group with no user": Case(config(), "needs a user too", flags={"as-group": "g"}),
    # Credential plugins.
    "a plugin's token": plugin(TOKEN | {"expirationTimestamp": "2999-01-01T00:00:00.123456789+02:00"}),
    "a plugin's expired token": plugin(TOKEN | {"expirationTimestamp": "2001-01-01T00:00:00Z"}),
    "a plugin's certificate": plugin(pem(ALICE), expected=AS_ALICE),
    "a plugin's certificate and token": plugin(pem(ALICE) | TOKEN, expected={"certificate": "alice"}),
    "a plugin and as": plugin(TOKEN, user=EVERY_AS, expected=IMPERSONATED),
    "a v1beta1 plugin on PATH": plugin(
        TOKEN, version=BETA, apiVersion=BETA, interactiveMode=None, command="on-path", args=None, env=None
    ),
    "a plugin's args and env": plugin(
        {"token": "$1,$2,$X,$KEPT"},
        args=["a b", "$HOME"],
        env=[{"name": "X", "value": "1"}, {"name": "X", "value": "2"}],
        expected={"authorization": "Bearer a b,$HOME,2,kept"},
    ),
    "a plugin that prints YAML": plugin(None, script=f"echo 'apiVersion: {V1}\nkind: ExecCredential\nstatus: {TOKEN}'"),
    "provideClusterInfo": plugin(
        TOKEN,
        provideClusterInfo=True,
        interactiveMode="IfAvailable",
        cluster={
            "tls-server-name": "hub.test",
            "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": ["a", 1]}}],
        },
    ),
    "a token comes before a plugin": plugin(None, script="exit 1", user=TOKEN),
    "a certificate comes before a plugin": plugin(None, script="exit 1", user=ALICE_INLINE, expected=AS_ALICE),
    "a plugin that fails": plugin(None, script="exit 1", expected="failed with exit code 1"),
    "a plugin that is missing": plugin(None, command="nowhere", installHint="Ask Ann.", expected="Ask Ann."),
    "a plugin that prints nonsense": plugin(None, script="echo s3cret", expected="did not print an ExecCredential"),
    "a plugin that gives nothing": plugin({}, expected="must give a token"),
    "a plugin that gives half a pair": plugin(pem(ALICE) | {"clientKeyData": ""}, expected="both a client certificate"),
    "a plugin of another version": plugin(TOKEN, version=BETA, expected="another apiVersion"),
    "a v1alpha1 plugin": plugin(TOKEN, apiVersion=V1 + "alpha1", expected="exec.apiVersion must be"),
    "a v1 plugin with no interactiveMode": plugin(TOKEN, interactiveMode=None, expected="interactiveMode must be"),
    "a plugin that needs a terminal": plugin(TOKEN, interactiveMode="Always", expected="not a terminal"),
    # auth-provider.
    "oidc": Case(oidc(id_token=FRESH), {"authorization": f"Bearer {FRESH}"}),
    "oidc, renewed": Case(
        oidc(id_token=id_token("old", -5), refresh_token="first"), {"authorization": f"Bearer {RENEWED}"}
    ),
    "oidc, refused": Case(oidc(refresh_token="spent"), "gave no id-token"),
    "oidc, expired": Case(oidc(id_token=id_token("old", -5)), "no refresh-token"),
    "gcp": Case(config(user={"auth-provider": {"name": "gcp", "config": {"access-token": "s3cret"}}}), "gke-gcloud"),
    "azure": Case(config(user={"auth-provider": {"name": "azure", "config": {"access-token": "s3cret"}}}), "kubelogin"),
}
