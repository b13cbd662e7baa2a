-- The spend script is common.lua, node.lua and calls.lua, concatenated. Its keys, after the prefix:
--   state         hash: epoch (when the store was last empty), stopped, stop_version, day (last used)
--   spend:DAY     hash of COUNTER:ACCOUNT, for the global and client key accounts
--   sessions:DAY  the same, for sessions
--   slots:SESSION the opening slots used
--   nodes         sorted set: the lease expiry time of each node
--   node:ID       hash: generation, newest (serial), and each open reservation under its serial
-- An account's spend is `charged` minus `refunded`. Both are monotonic, so a decrease indicates data loss.
-- Redis does not roll back a failed script, so each step reads and validates before it writes.
-- Lua's numbers are doubles, so amounts are kept as decimal strings.

local prefix, operation, node, generation = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local state_key, nodes_key, node_key = prefix .. 'state', prefix .. 'nodes', prefix .. 'node:' .. node
local key_ttl_s, lease_ms = 4 * 86400, 5000
local operations = {}

local clock = redis.call('TIME')
local now_us = clock[1] * 1000000 + clock[2]
local now_ms = math.floor(now_us / 1000)

local arg_index = 3
local function read_arg()
  arg_index = arg_index + 1
  return ARGV[arg_index]
end

-- Reads a count, then that many items.
local function read_list(read_item)
  local items = {}
  for i = 1, tonumber(read_arg()) do items[i] = read_item() end
  return items
end

local function to_decimal(number) return string.format('%.0f', number) end

local function check_count(text, key)
  if text and text ~= '0' and (#text > 19 or not text:find('^[1-9]%d*$')) then
    error({err = 'CORRUPT ' .. key .. ' holds a value that is not a count'})
  end
  return text or '0'
end

-- Returns true if the sum of `left` exceeds the sum of `right`, with no rounding.
local function sum_exceeds(left, right)
  local high, low = 0, 0
  for sign, amounts in pairs({[1] = left, [-1] = right}) do
    for _, amount in ipairs(amounts) do
      high = high + sign * (tonumber(amount:sub(1, -10)) or 0)
      low = low + sign * tonumber(amount:sub(-9))
    end
  end
  return high * 1e9 + low > 0
end

local function read_account(day, name)
  local key = prefix .. (name:find('^session:') and 'sessions:' or 'spend:') .. day
  local values = redis.call('HMGET', key, 'charged:' .. name, 'refunded:' .. name, 'held:' .. name)
  return {key = key, day = day, name = name, charged = check_count(values[1], key),
          refunded = check_count(values[2], key), held = check_count(values[3], key)}
end

local function read_accounts(day, names)
  local accounts = {}
  for i, name in ipairs(names) do accounts[i] = read_account(day, name) end
  return accounts
end

local function add_amount(account, counter, amount)
  redis.call('HINCRBY', account.key, counter .. ':' .. account.name, amount)
  redis.call('EXPIRE', account.key, key_ttl_s)
end

local function subtract_amount(account, counter, amount)
  if amount ~= '0' then add_amount(account, counter, '-' .. amount) end
end

local function release_held(account, amount)
  subtract_amount(account, 'held', sum_exceeds({amount}, {account.held}) and account.held or amount)
end

local function read_state()
  local values = redis.call('HMGET', state_key, 'epoch', 'stopped', 'stop_version', 'day')
  return {epoch = check_count(values[1], state_key), stopped = check_count(values[2], state_key),
          stop_version = check_count(values[3], state_key), day = values[4]}
end

local state = read_state()

-- Every reply: {outcome, now, epoch, stopped, stop version, accounts, details}.
local function make_reply(outcome, day, names, details)
  local rows = {}
  for i, account in ipairs(read_accounts(day, names or {})) do
    rows[i] = {day, account.name, account.charged, account.refunded, account.held}
  end
  return {outcome, to_decimal(now_ms), state.epoch, state.stopped, state.stop_version, rows, details or {}}
end

-- Returns the account names of `day`: the global account, then the client keys.
local function list_accounts(day)
  local names = {''}
  for _, field in ipairs(redis.call('HKEYS', prefix .. 'spend:' .. day)) do
    names[#names + 1] = field:match('^charged:(.+)')
  end
  return names
end

local function write_stop_state(stopped, version)
  redis.call('HSET', state_key, 'stopped', stopped, 'stop_version', version)
  state.stopped, state.stop_version = stopped, version
end

-- A reservation is {day, amount, names, slot_key, lapsed}. If `lapsed`, it was converted to a charge.
local function open_reservation(serial, reservation, accounts)
  for _, account in ipairs(accounts) do
    add_amount(account, 'held', reservation.amount)
    add_amount(account, 'charged', '0')
  end
  redis.call('HSET', node_key, serial, cjson.encode(reservation))
end

local function close_reservation(serial, reservation, cost)
  local accounts = read_accounts(reservation.day, reservation.names)
  redis.call('HDEL', node_key, serial)
  for _, account in ipairs(accounts) do
    add_amount(account, 'charged', cost)
    if reservation.lapsed then
      add_amount(account, 'refunded', reservation.amount)
    else
      release_held(account, reservation.amount)
    end
  end
end

