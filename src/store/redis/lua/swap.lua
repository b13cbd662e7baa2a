-- Compare-and-swap of the record at KEYS[1]. Returns {1} on success, otherwise {0, current value}.
local has_expected, expected, has_desired, desired, ttl_ms = unpack(ARGV)
local current = redis.call('GET', KEYS[1])
if current ~= (has_expected == '1' and expected) then return {0, current} end
if has_desired == '1' then
  redis.call('SET', KEYS[1], desired, 'PX', ttl_ms)
else
  redis.call('DEL', KEYS[1])
end
return {1}
