"""A stand-in for a Snowflake account, on loopback, for the real driver.

fakesnow runs the tables, views and queries. It has no users, roles, keys, warehouses, error tables, policies or
ingestion, so a small model of those stands before it. The model shows the order and the effects of cdcctl's
statements, not that Snowflake accepts them.
"""

import base64
import gzip
import hashlib
import json
import logging
import os
import re
import threading
from contextlib import contextmanager

import jwt
import pyarrow
import uvicorn
from cryptography.hazmat.primitives import serialization as pem
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse

from cdcctl.warehouses.snowflake.account import NO_PROBES
from tests.support.command import eventually
from tests.support.postgres import free_port
from tests.support.snowflake import grammar, streaming
from tests.support.snowflake.mending import mend_fakesnow
from tests.support.snowflake.refusals import Refused, Unavailable
from tests.support.snowflake.views import View

ADMIN_PASSWORD = "password-of-the-admin"
ADMIN_ROLES = ("USERADMIN", "SYSADMIN", "SECURITYADMIN")
# Snowflake's own limit for one value is 16 MB or more.
LARGEST_ROW = 8 << 20
_NAME = r'((?:"[^"]+"\.?)+)'
_MAKERS = {
    "ROLE": "USERADMIN",
    "USER": "USERADMIN",
    "WAREHOUSE": "SYSADMIN",
    "DATABASE": "SYSADMIN",
    "SCHEMA": "SYSADMIN",
}


def fingerprint(public_der):
    return "SHA256:" + base64.b64encode(hashlib.sha256(public_der).digest()).decode()


def _plain(name):
    return name.replace('"', "")


class Account:
    def __init__(self):
        os.environ.update(NO_PROBES)
        import fakesnow.server

        mend_fakesnow()

        for noisy in ("fakesnow.server", "sqlglot"):
            logging.getLogger(noisy).setLevel(logging.ERROR)
        self._fakesnow = fakesnow.server
        self._lock = threading.RLock()
        self.port = free_port()
        # All that it was ever sent, apart from users' queries.
        self.statements = set()
        self.reset()

    def reset(self):
        from fakesnow.instance import FakeSnow

        self._fakesnow.shared_fs = self._engine = FakeSnow()
        self._sessions = {}
        self._tokens = {}
        # By kind and name: comment, owner and so on.
        self.objects = {}
        self.keys = {}
        self.grants = set()
        # Statements and logins, in order.
        self.history = []
        self.awake = False
        # Raw tables whose channels are invalid: they take no rows, and tell of no fault, until they are opened again.
        self.stalled = set()
        # Logins go on working, and the sink tells of no fault.
        self.ingest_is_blocked = False
        # The policies and tags that the owner's role may see and apply.
        self.applicable = set()
        # By connector, its resolved config, which the real one sends too.
        self.telemetry = {}
        # Called with each entry of the history before it takes effect; may raise Refused.
        self.intercept = lambda entry: None

    def environment(self, folder):
        """Makes this the default connection of whoever runs in the environment."""
        folder.mkdir(exist_ok=True)
        path = folder / "connections.toml"
        path.write_text(
            f'[default]\naccount = "local"\nhost = "127.0.0.1"\nport = {self.port}\nprotocol = "http"\n'
            f'user = "ADMIN"\npassword = "{ADMIN_PASSWORD}"\n'
        )
        path.chmod(0o600)
        return {"SNOWFLAKE_HOME": str(folder), **NO_PROBES}

    def duckdb(self, sql):
        """Straight to the engine under fakesnow."""
        return self._engine.duck_conn.cursor().execute(sql).fetchall()

    def tables_with(self, text):
        tables = self.duckdb("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'REALTIME_RAW'")
        return [name for (name,) in tables if text in str(self.duckdb(f"FROM CDC_PIPELINE.REALTIME_RAW.{name}"))]

    def rows_scanned(self, sql):
        """As the engine's profiler counts them."""
        ((_, plan),) = self.duckdb(f"EXPLAIN (ANALYZE, FORMAT json) {sql}")
        return sum(map(int, re.findall(r'"(?:operator_)?rows_scanned": (\d+)', plan)))

    def fingerprints(self, user):
        return {fingerprint(key) for (holder, _), key in self.keys.items() if holder == user}

    def _record(self, entry):
        self.intercept(entry)
        self.history.append(entry)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        raw, path = await request.body(), request.url.path
        if path.startswith(("/v2/streaming/", "/oauth/")):
            return await streaming.respond(self, request, raw)(scope, receive, send)
        body = json.loads((gzip.decompress(raw) if request.headers.get("content-encoding") else raw) or b"{}")
        token = request.headers.get("authorization", "").partition('"')[2].rstrip('"')

        async def replay():
            return {"type": "http.request", "body": raw}

        try:
            if path.endswith("/login-request"):
                session = self._log_in(body["data"], request.query_params.get("roleName"))
                response = await self._fakesnow.login_request(Request(scope, replay))
                self._sessions[json.loads(response.body)["data"]["token"]] = session
            elif path.endswith("/query-request"):
                response = await run_in_threadpool(self._statement, token, body["sqlText"])
                if isinstance(response, str):
                    raw, response = json.dumps(body | {"sqlText": response}).encode(), self._fakesnow.app
                    raw = gzip.compress(raw, 1) if request.headers.get("content-encoding") else raw
            elif path == "/sink":
                response = JSONResponse(await run_in_threadpool(self._ingest, body))
            else:
                response = self._fakesnow.app
        except Refused as refusal:
            failure = {"success": False, "code": "003001", "message": str(refusal), "data": {"sqlState": "42501"}}
            response = JSONResponse(failure)
        except Unavailable:
            response = JSONResponse({}, 503)
        return await response(scope, replay, send)

    def _log_in(self, given, role):
        user = given["LOGIN_NAME"]
        if user == "ADMIN":
            if given.get("PASSWORD") != ADMIN_PASSWORD:
                raise Refused("Incorrect username or password was specified.")
            return {"user": user, "role": "PUBLIC"}
        self._record(f"LOGIN {user} {self.signer_of(given['TOKEN'], user, role)}")
        return {"user": user, "role": role, "is_users": given["SESSION_PARAMETERS"]["QUERY_TAG"] == "cdcctl query"}

    def signer_of(self, token, user, role):
        signer = jwt.decode(token, options={"verify_signature": False})["iss"].rpartition(".")[2]
        jwt.decode(token, pem.load_der_public_key(self._admit(user, signer, role)), algorithms=["RS256"])
        return signer

    def _admit(self, user, signer, role):
        keys = [key for (holder, _), key in self.keys.items() if holder == user and fingerprint(key) == signer]
        if not keys:
            raise Refused("JWT token is invalid.")
        if (user, "USAGE", "ROLE", role) not in self.grants:
            raise Refused(f"Role '{role}' specified in the connect string is not granted to this user.")
        return keys[0]

    def _need(self, role, privilege, kind, name):
        if (role, privilege, kind, name) not in self.grants:
            raise Refused(f"Insufficient privileges to operate on {kind.lower()} '{name}'")

    def _existing(self, kind, name):
        if (kind, name) not in self.objects and name not in ADMIN_ROLES:
            raise Refused(f"{kind.title()} '{name}' does not exist or not authorized.")

    def _statement(self, token, sql):
        """The answer, or a statement for fakesnow to answer."""
        session = self._sessions[token]
        if not session.get("is_users"):
            self.statements.add(sql)
        if sql in ("COMMIT", "ROLLBACK", "BEGIN"):
            return sql
        self._record(sql)
        if sql.startswith(("CREATE", "DROP", "GRANT", "ALTER")):
            self._fakesnow.sessions[token].commit()
        with self._lock:
            for pattern, handle in _STATEMENTS:
                if found := re.match(pattern, sql, re.DOTALL):
                    session["sql"] = sql
                    rows = handle(self, session, *(_plain(part or "") for part in found.groups()))
                    return sql if rows is None else rows if isinstance(rows, str) else _answer(rows)
        self.awake = True
        if session["user"] != "ADMIN":
            self._need(session["role"], "USAGE", "WAREHOUSE", next(n for k, n in self.objects if k == "WAREHOUSE"))
            for name in map(_plain, re.findall(r'"\w+"\."\w+"\."[^"]+"', sql)):
                about = self.objects.get(("OBJECT", name))
                if about and about["owner"] != session["role"]:
                    self._need(session["role"], "SELECT", about["kind"], name)
        return sql

    def _use(self, session, role):
        session["role"] = role
        return []

    def _create(self, session, kind, name, options):
        if session["role"] != _MAKERS[kind]:
            raise Refused(f"Insufficient privileges to create a {kind.lower()}")
        if kind == "SCHEMA":
            self._existing("DATABASE", name.partition(".")[0])
        comment = re.search(r"COMMENT = '(.*)'", options)
        self.objects.setdefault((kind, name), {"comment": comment and comment[1]})
        if kind in ("DATABASE", "SCHEMA"):
            self._engine.connect(*name.split(".")).close()
        return []

    def _create_relation(self, session, replacing, kind, name):
        self._need(session["role"], f"CREATE {kind}", "SCHEMA", name.rpartition(".")[0])
        about = {"owner": session["role"], "errors": 0, "kind": kind.split()[-1]}
        about["is_dynamic"] = "Y" if kind == "DYNAMIC TABLE" else "N"
        if kind != "VIEW":
            self.objects.setdefault(("OBJECT", name), about)
            # This account's default collation ignores case.
            bare = session["sql"].removesuffix(" DEFAULT_DDL_COLLATION = ''")
            return bare if bare != session["sql"] else re.sub(r"VARCHAR(\(\d+\))?", r"\g<0> COLLATE 'nocase'", bare)
        if not replacing and ("OBJECT", name) in self.objects:
            raise Refused(f"Object '{name}' already exists.")
        view = View.of(session["sql"])
        if refused := view.attached_names() - self.applicable:
            raise Refused(f"Policy or tag '{min(refused)}' does not exist or not authorized.")
        self.objects["OBJECT", name] = about | {"view": view}
        if "COPY GRANTS" not in session["sql"]:
            self.grants = {grant for grant in self.grants if grant[3] != name}
        return view.bare_statement

    def view(self, name):
        self._existing("OBJECT", name)
        return self.objects["OBJECT", name]["view"]

    def _definition(self, _session, name):
        return [{"ddl": self.view(name).ddl(self.applicable)}]

    def _describe_view(self, _session, name):
        comments = {column: re.search("COMMENT '(.*)'", text) for column, text in self.view(name).columns.items()}
        return [{"name": column, "comment": found and found[1]} for column, found in comments.items()]

    def _set_key(self, session, user, verb, slot, key):
        self._existing("USER", user)
        if session["role"] not in ("USERADMIN", "SECURITYADMIN"):
            raise Refused(f"Insufficient privileges to operate on user '{user}'")
        self.keys.pop((user, slot), None)
        self.keys |= {(user, slot): base64.b64decode(key)} if verb == "SET" else {}
        return []

    def _describe_user(self, _session, user):
        self._existing("USER", user)
        slots = {slot: self.keys.get((user, slot)) for slot in ("RSA_PUBLIC_KEY", "RSA_PUBLIC_KEY_2")}
        return [{"property": f"{slot}_FP", "value": fingerprint(key) if key else "null"} for slot, key in slots.items()]

    def _grant(self, session, privileges, kind, name, role):
        relation = kind not in _MAKERS
        self._existing("OBJECT" if relation else kind, name)
        self._existing("ROLE", role)
        if session["role"] != (self.objects["OBJECT", name]["owner"] if relation else "SECURITYADMIN"):
            raise Refused("Insufficient privileges to grant")
        self.grants |= {(role, privilege, kind, name) for privilege in privileges.split(", ")}
        return []

    def _grant_role(self, _session, role, kind, grantee):
        self._existing("ROLE", role)
        self._existing(kind, grantee)
        self.grants.add((grantee, "USAGE", "ROLE", role))
        return []

    def _show_grants(self, _session, role):
        return [{"privilege": p, "granted_on": kind, "name": name} for r, p, kind, name in self.grants if r == role]

    def _show(self, _session, kind, within):
        state = {"state": "STARTED" if self.awake else "SUSPENDED"}
        return [
            {"name": name.removeprefix(f"{within}."), **about, **state}
            for (its_kind, name), about in self.objects.items()
            if its_kind == kind and (not within or name.startswith(f"{within}."))
        ]

    def _suspend(self, session, name):
        self._need(session["role"], "OPERATE", "WAREHOUSE", name)
        if not self.awake:
            raise Refused(f"Invalid state. Warehouse '{name}' cannot be suspended.")
        self.awake = False
        return []

    def drop(self, _session, kind, name):
        modelled = kind if kind in _MAKERS else "OBJECT"
        gone = [key for key in self.objects if key == (modelled, name) or key[1].startswith(f"{name}.")]
        for key in gone:
            about = self.objects.pop(key)
            if key[0] == "OBJECT":
                self.duckdb(f"DROP {about['kind']} IF EXISTS " + ".".join(f'"{part}"' for part in key[1].split(".")))
                self._tokens = {channel: token for channel, token in self._tokens.items() if channel[0] != key[1]}
        names = {name for _, name in gone}
        self.grants = {grant for grant in self.grants if not names & {grant[0], grant[3]}}
        self.keys = {slot: key for slot, key in self.keys.items() if slot[0] not in names}
        return []

    def _count_errors(self, session):
        self.awake = True
        tables = [self.objects["OBJECT", _plain(name)] for name in re.findall(rf"ERROR_TABLE\({_NAME}", session["sql"])]
        if any(table.get("has_policy") for table in tables):
            raise Refused("Insufficient privileges to operate on error table.")
        return [{f"n{at}": table["errors"] for at, table in enumerate(tables)}]

    def admit_rows(self, role, table):
        self._existing("OBJECT", table)
        self._need(role, "INSERT", "TABLE", table)

    def _ingest(self, call):
        """For the stand-in sink. As in Snowpipe Streaming, a channel of a table remembers its last offset."""
        table, self.telemetry[call["telemetry"]["name"]] = call["table"], call["telemetry"]
        private = pem.load_der_private_key(base64.b64decode(call["key"]), None, unsafe_skip_rsa_key_validation=True)
        public = private.public_key().public_bytes(pem.Encoding.DER, pem.PublicFormat.SubjectPublicKeyInfo)
        with self._lock:
            self._admit(call["user"], fingerprint(public), call["role"])
            self.admit_rows(call["role"], table)
            if not call["rows"]:
                self.stalled.discard(table)
            elif table not in self.stalled and not self.ingest_is_blocked:
                self.append(table, call["rows"])
                self._tokens[table, call["channel"]] = call["offset"]
            return {"success": True, "offset": self._tokens.get((table, call["channel"]), -1)}

    def append(self, table, rows):
        """Each row is RECORD_METADATA and RECORD_CONTENT, as JSON text."""
        kept = [row for row in rows if len(row[1] or "") <= LARGEST_ROW]
        self.objects["OBJECT", table]["errors"] += len(rows) - len(kept)
        cursor = self._engine.duck_conn.cursor()
        columns = [pyarrow.array([row[at] for row in kept], pyarrow.string()) for at in (0, 1)]
        cursor.register("arriving", pyarrow.table(columns, ["metadata", "content"]))
        cursor.execute(f"INSERT INTO {table} SELECT * FROM arriving")


_STATEMENTS = [
    (r"USE ROLE (\w+)$", Account._use),
    (rf"CREATE ({'|'.join(_MAKERS)}) IF NOT EXISTS {_NAME}(.*)", Account._create),
    (
        rf"CREATE (OR REPLACE )?(?:SECURE )?((?:DYNAMIC )?TABLE|VIEW) (?:IF NOT EXISTS )?{_NAME}",
        Account._create_relation,
    ),
    (rf"ALTER USER {_NAME} (SET|UNSET) (\w+)(?: = '(.+)')?$", Account._set_key),
    (rf"DESC USER {_NAME}$", Account._describe_user),
    (rf"GRANT ROLE {_NAME} TO (USER|ROLE) (\S+)$", Account._grant_role),
    (rf"GRANT (.+?) ON ([A-Z ]+) {_NAME} TO ROLE {_NAME}$", Account._grant),
    (rf"SHOW GRANTS TO ROLE {_NAME}$", Account._show_grants),
    (rf"SHOW (\w+)S (?:LIKE '\w+'|IN \w+ {_NAME})$", Account._show),
    (rf"ALTER WAREHOUSE {_NAME} SUSPEND$", Account._suspend),
    (rf"DROP ([A-Z ]+) IF EXISTS {_NAME}$", Account.drop),
    (r"SELECT \(?(?:SELECT )?COUNT\(\*\) FROM ERROR_TABLE", Account._count_errors),
    (rf"DESC VIEW {_NAME}$", Account._describe_view),
    (r"SELECT CURRENT_WAREHOUSE\(\)$", lambda *_: [{"name": None}]),
    (rf"USE WAREHOUSE {_NAME}$", lambda account, _, name: account._existing("WAREHOUSE", name) or []),
    (rf"SELECT GET_DDL\('\w+', '{_NAME}'\)$", Account._definition),
    (r"SELECT CURRENT_ORGANIZATION_NAME", lambda *_: [{"name": "TESTS-LOCAL", "locator": "XY12345"}]),
]


def _answer(rows):
    names = list(rows[0]) if rows else ["status"]
    column = {"type": "text", "length": None, "byteLength": None, "precision": None, "scale": None, "nullable": True}
    data = {
        "rowtype": [{"name": name, **column} for name in names],
        "rowset": [[None if row.get(name) is None else str(row[name]) for name in names] for row in rows],
        "total": len(rows),
        "queryId": "stand-in",
        "queryResultFormat": "json",
        "parameters": [],
    }
    return JSONResponse({"success": True, "data": data})


@contextmanager
def serving():
    account = Account()
    config = uvicorn.Config(
        account, host="127.0.0.1", port=account.port, log_level="error", lifespan="off", interface="asgi3"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield account
    finally:
        server.should_exit = True
        thread.join(10)
    grammar.check(account.statements)
