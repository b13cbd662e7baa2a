-- Deletes one SCAN page of the keys that match ARGV[2]. Returns {next cursor, deleted key count}.
local page = redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)
local deleted_count = 0
for _, key in ipairs(page[2]) do deleted_count = deleted_count + redis.call('UNLINK', key) end
return {page[1], deleted_count}
