// Serves HTTP/1.1 and HTTP/2 on 127.0.0.1:443, and plain HTTP on port 80, from the folder that it starts in.
// It adds each request's head to the file `seen`, as a line of JSON.
const { spawn } = require("node:child_process");
const crypto = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");

const key = process.argv[2];
let waiting = [];
let generation = 1;

const whole = async (request) => Buffer.concat(await request.toArray());
const json = (response, value, status = 200) =>
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));

function note(request) {
  const { method, url, httpVersion, headers } = request;
  fs.appendFileSync("seen", `${JSON.stringify({ method, url, httpVersion, headers })}\n`);
}

function hasKey({ headers }) {
  const login = headers.authorization ?? "";
  return login.includes(key) || Buffer.from(login.slice(6), "base64").includes(key);
}

function git(request, response) {
  const { pathname, search } = new URL(request.url, "https://host");
  const env = {
    PATH: process.env.PATH,
    GIT_PROJECT_ROOT: `${process.cwd()}/repositories`,
    GIT_HTTP_EXPORT_ALL: "1",
    GIT_PROTOCOL: request.headers["git-protocol"] ?? "",
    HTTP_CONTENT_ENCODING: request.headers["content-encoding"] ?? "",
    REMOTE_USER: "user",
    REQUEST_METHOD: request.method,
    PATH_INFO: pathname,
    QUERY_STRING: search.slice(1),
    CONTENT_TYPE: request.headers["content-type"] ?? "",
  };
  const backend = spawn("git", ["http-backend"], { env });
  request.pipe(backend.stdin);
  whole(backend.stdout).then((reply) => {
    const end = reply.indexOf("\r\n\r\n");
    const type = /Content-Type: (.*)/.exec(reply.subarray(0, end))?.[1] ?? "text/plain";
    response.writeHead(200, { "content-type": type }).end(reply.subarray(end + 4));
  });
}

// As the real ones are said to, it takes each refresh token once.
function tokens(number) {
  const claims = { exp: 4102444800 + number, "https://api.openai.com/auth": { chatgpt_account_id: "own" } };
  const encoded = Buffer.from(JSON.stringify(claims)).toString("base64url");
  return {
    access_token: `sk-ant-oat01-${key}-access-${number}`,
    refresh_token: `sk-ant-ort01-${key}-refresh-${number}`,
    id_token: `eyJhbGciOiJub25lIn0.${encoded}.${key}-id-${number}`,
    expires_in: 3600,
  };
}

async function refresh(request, response) {
  const text = `${await whole(request)}`;
  const asked = text.startsWith("{") ? JSON.parse(text) : Object.fromEntries(new URLSearchParams(text));
  if (asked.refresh_token !== tokens(generation).refresh_token) {
    return json(response, { error: "invalid_grant" }, 400);
  }
  generation += 1;
  const fresh = tokens(generation);
  setTimeout(() => json(response, fresh), Number(asked.delay ?? 0));
}

function forward(request, response) {
  const headers = Object.fromEntries(Object.entries(request.headers).filter(([name]) => name[0] !== ":"));
  const pass = (reply) =>
    reply.pipe(response.writeHead(200, { "content-type": reply.headers["content-type"] }));
  const onward = http.request({ port: 8000, host: "127.0.0.1", path: request.url, method: "POST", headers });
  onward.on("response", (reply) => (reply.statusCode === 200 ? pass(reply) : json(response, {}, 404)));
  request.pipe(onward.on("error", () => json(response, {}, 404)));
}

const routes = {
  "/echo": (request, response) => {
    const login = request.headers.authorization ?? "";
    response.writeHead(200, { "x-echo": login, location: request.url }).end(`${login} ${request.url}\n`);
  },
  "/cookie": (_, response) => response.writeHead(200, { "set-cookie": "visit=12345; Secure" }).end(),
  // Its second event comes only once the client has acted on the first.
  "/events": (_, response) => {
    response.writeHead(200, { "content-type": "text/event-stream" }).write("data: one\n\n");
    waiting.push(() => response.end("data: two\n\n"));
  },
  "/heard": (_, response) => {
    for (const go of waiting) go();
    waiting = [];
    response.end();
  },
  "/upload": async (request, response) => {
    const digest = crypto.createHash("sha256");
    for await (const piece of request) digest.update(piece);
    response.end(digest.digest("hex"));
  },
  "/echo.Echo/Talk": (request, response) => {
    response.writeHead(200, { "content-type": "application/grpc" });
    response.addTrailers({ "grpc-status": "0", "x-echo": request.headers.authorization });
    request.pipe(response);
  },
  "/v1/oauth/token": refresh,
  "/oauth/token": refresh,
  "/whoami": (request, response) => {
    const isOwn = request.headers.authorization === `Bearer ${tokens(generation).access_token}`;
    response.writeHead(isOwn ? 200 : 401).end(isOwn ? "own\n" : "nobody\n");
  },
};

function answer(request, response) {
  note(request);
  const path = decodeURIComponent(request.url.split("?")[0]);
  const isPrivate = path.startsWith("/private") || request.url.includes("git-receive-pack");
  if (isPrivate && !hasKey(request)) {
    return response.writeHead(401, { "www-authenticate": 'Basic realm="own"' }).end();
  }
  const file = [`files${path}`, `files${path}/index.html`].find(
    (name) => request.method === "GET" && fs.statSync(name, { throwIfNoEntry: false })?.isFile(),
  );
  if (routes[path]) routes[path](request, response);
  else if (path.includes(".git/")) git(request, response);
  else if (file) fs.createReadStream(file).pipe(response.setHeader("content-type", "text/html") ?? response);
  else if (/messages|responses|generatecontent/i.test(path)) forward(request, response);
  else
    request
      .on("end", () => json(response, {}, request.method === "GET" && path !== "/" ? 404 : 200))
      .resume();
}

// After the handshake it sends each short frame back, without its mask.
function upgrade(request, socket) {
  note(request);
  if (request.url !== "/socket") return socket.end("HTTP/1.1 426 Upgrade Required\r\n\r\n");
  const seed = `${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = crypto.createHash("sha1").update(seed).digest("base64");
  socket.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n");
  socket.write(`Sec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.on("data", (frame) => {
    const text = frame.subarray(6).map((byte, index) => byte ^ frame[2 + (index % 4)]);
    socket.write(Buffer.concat([Buffer.from([frame[0], text.length]), text]));
    if (frame[0] === 0x88) socket.end();
  });
}

process.on("uncaughtException", (error) => console.error(error));
const identity = {
  key: fs.readFileSync("server.key"),
  cert: fs.readFileSync("server.pem"),
  allowHTTP1: true,
};
http.createServer(answer).listen(80, "127.0.0.1");
http2.createSecureServer(identity, answer).on("upgrade", upgrade).listen(443, "127.0.0.1");
