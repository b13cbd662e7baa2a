-- Token buckets and concurrency slots of one model or client key. Same rules as admission::RateLimitState.
-- KEYS: a hash of bucket usage; a sorted set of concurrency slot leases, scored by expiry time.
-- A limit of 0 means unlimited. Returns {name of the exceeded limit, retry delay in milliseconds}.
local buckets_key, leases_key = KEYS[1], KEYS[2]
local operation, lease_ms = ARGV[1], tonumber(ARGV[2])
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local MINUTE_MS = 60000

---@param lease string
local function set_lease(lease)
  redis.call("ZADD", leases_key, now + lease_ms, lease)
  redis.call("PEXPIRE", leases_key, lease_ms)
end

if operation == "renew" then
  for index = 3, #ARGV do
    set_lease(ARGV[index])
  end
  return { "", 0 }
end

local lease, max_concurrent = ARGV[3], tonumber(ARGV[4])
local stored = redis.call("HMGET", buckets_key, "at", "requests", "tokens")
local elapsed_ms = math.max(now - (tonumber(stored[1]) or now), 0)
local buckets = {}
for index, name in ipairs({ "requests", "tokens" }) do
  local rate, amount = tonumber(ARGV[3 + 2 * index]), tonumber(ARGV[4 + 2 * index])
  if rate > 0 then
    local used = math.max((tonumber(stored[index + 1]) or 0) - elapsed_ms * rate / MINUTE_MS, 0)
    table.insert(buckets, { name = name, rate = rate, amount = amount, used = used })
  end
end

if operation == "take" then
  local exceeded, max_wait_ms = "", 0
  for _, bucket in ipairs(buckets) do
    local excess = bucket.used - math.max(bucket.rate - bucket.amount, 0)
    local wait_ms = math.ceil(excess * MINUTE_MS / bucket.rate)
    if wait_ms > max_wait_ms then
      exceeded, max_wait_ms = bucket.name, wait_ms
    end
  end
  if max_wait_ms > 0 then
    return { exceeded, max_wait_ms }
  end
  if max_concurrent > 0 then
    redis.call("ZREMRANGEBYSCORE", leases_key, "-inf", now)
    if redis.call("ZCARD", leases_key) >= max_concurrent then
      return { "places", 0 }
    end
    set_lease(lease)
  end
else
  redis.call("ZREM", leases_key, lease)
end

-- The hash expires when every bucket has refilled.
local ttl_ms = 1
for _, bucket in ipairs(buckets) do
  local used = math.max(bucket.used + bucket.amount, 0)
  redis.call("HSET", buckets_key, "at", now, bucket.name, used)
  ttl_ms = math.max(ttl_ms, math.ceil(used * MINUTE_MS / bucket.rate))
end
redis.call("PEXPIRE", buckets_key, string.format("%d", ttl_ms))
return { "", 0 }
