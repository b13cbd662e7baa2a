-- wrk script: posts the file args[1]. A response is invalid unless it is a 200 that contains the file args[2].
-- args[3] is an extra header, or empty. `%d` is replaced with a unique number per request.
local threads = {}

local function read_file(path)
  local file = assert(io.open(path, "rb"))
  local bytes = file:read("*a")
  file:close()
  return bytes
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method = "POST"
  wrk.headers["content-type"] = "application/json"
  wrk.headers["authorization"] = "Bearer fake-bench-key"
  wrk.body = read_file(args[1])
  expected = read_file(args[2])
  invalid_count = 0
  local name, value = args[3]:match("(.+): (.+)")
  if name then
    wrk.headers[name] = value
  end
  if name and value:find("%d", 1, true) then
    local serial = os.time() * 1e6
    request = function()
      serial = serial + 1
      wrk.headers[name] = value:format(serial)
      return wrk.format()
    end
  end
end

function response(status, _, body)
  if status ~= 200 or not body:find(expected, 1, true) then
    invalid_count = invalid_count + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do
    failed = failed + thread:get("invalid_count")
  end
  local template = '{"replies": %d, "failed": %d, "p50": %d, "p99": %d}'
  print(template:format(summary.requests, failed, latency:percentile(50), latency:percentile(99)))
end
