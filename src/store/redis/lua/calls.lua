-- Operations available to a node that has joined.

-- Same rules as admission::check_spend_limits. An empty `limit` means unlimited.
local function is_within_limit(account, reserve, limit)
  if limit == '' then return true end
  local capacity = {limit, account.refunded}
  return sum_exceeds(capacity, {account.charged})
    and not sum_exceeds({account.charged, account.held, reserve}, capacity)
end

-- This check only affects fairness between keys, so double precision is sufficient.
local function leaves_headroom(global, key, reserve, limit)
  local free = limit + global.refunded - global.charged - global.held
  return 10 * reserve <= 9 * free - key.held
end

local function read_account_arg()
  local name, limit, last_seen = read_arg(), read_arg(), read_arg()
  return {name = name, limit = limit, last_seen = last_seen}
end

-- Reply details: the slot and the reserved amount if admitted, otherwise the denied amount.
function operations.admit()
  local serial, deadline_ms, day, reserve = read_arg(), tonumber(read_arg()), read_arg(), read_arg()
  local session, max_slots = read_arg(), tonumber(read_arg())
  local slot_reserve, slot_ttl_s = read_arg(), read_arg()
  local needs_headroom = read_arg() == '1'
  if now_ms > deadline_ms then return make_reply('late') end
  if state.stopped ~= '0' then return make_reply('stopped') end

  local slot_key, slot = prefix .. 'slots:' .. session, 0
  if max_slots > 0 then
    local used = tonumber(check_count(redis.call('GET', slot_key), slot_key))
    if used < max_slots then slot, reserve = used + 1, slot_reserve end
  end

  local names, accounts, allowed = {}, {}, true
  local requested_accounts = read_list(read_account_arg)
  for i, requested in ipairs(requested_accounts) do
    names[i], accounts[i] = requested.name, read_account(day, requested.name)
    if sum_exceeds({requested.last_seen}, {accounts[i].charged}) then return make_reply('lost') end
    allowed = allowed and is_within_limit(accounts[i], reserve, requested.limit)
  end
  if needs_headroom then
    allowed = allowed and leaves_headroom(accounts[1], accounts[2], reserve, requested_accounts[1].limit)
  end
  if not allowed then return make_reply('denied', day, names, {reserve}) end

  local reservation = {day = day, amount = reserve, names = names, slot_key = slot > 0 and slot_key}
  open_reservation(serial, reservation, accounts)
  redis.call('HSET', node_key, 'newest', serial)
  if state.day ~= day then redis.call('HSET', state_key, 'day', day) end
  if slot > 0 then redis.call('SET', slot_key, slot) end
  if max_slots > 0 then redis.call('EXPIRE', slot_key, slot_ttl_s) end
  return make_reply('admitted', day, names, {slot, reserve})
end

-- Idempotent. A reservation that is not `in_use` releases its slot.
function operations.settle()
  local serial, cost, in_use = read_arg(), read_arg(), read_arg() == '1'
  local day, names = read_arg(), read_list(read_arg)
  local stored = redis.call('HGET', node_key, serial)
  if stored then
    local reservation = cjson.decode(stored)
    local slot_key = not in_use and reservation.slot_key
    local releases_slot = slot_key and check_count(redis.call('GET', slot_key), slot_key) ~= '0'
    close_reservation(serial, reservation, cost)
    if releases_slot then redis.call('DECR', slot_key) end
  end
  return make_reply('ok', day, names)
end

function operations.total()
  local day = read_arg()
  return make_reply('ok', day, list_accounts(day))
end

function operations.set_stopped()
  write_stop_state(read_arg(), to_decimal(math.max(now_us, state.stop_version + 1)))
  return make_reply('ok')
end

-- Detects an emptied store, or a stale command from an earlier connection.
if operation ~= 'join'
  and (state.epoch == '0' or redis.call('HGET', node_key, 'generation') ~= generation) then
  return make_reply('lost')
end
return operations[operation]()
