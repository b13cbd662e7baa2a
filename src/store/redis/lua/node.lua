-- Node lifecycle: join, restore lost data, renew the lease, leave.

local function read_reservations(key)
  local fields, reservations = redis.call('HGETALL', key), {}
  for i = 1, #fields, 2 do
    if tonumber(fields[i]) then reservations[fields[i]] = cjson.decode(fields[i + 1]) end
  end
  return reservations
end

-- Converts the reservations in `key` to charges if `lapsed`, otherwise back to reservations.
local function set_lapsed(key, lapsed)
  for serial, reservation in pairs(read_reservations(key)) do
    if (reservation.lapsed or false) ~= lapsed then
      local accounts = read_accounts(reservation.day, reservation.names)
      reservation.lapsed = lapsed
      redis.call('HSET', key, serial, cjson.encode(reservation))
      for _, account in ipairs(accounts) do
        if lapsed then
          add_amount(account, 'charged', reservation.amount)
          release_held(account, reservation.amount)
        else
          add_amount(account, 'refunded', reservation.amount)
          add_amount(account, 'held', reservation.amount)
        end
      end
    end
  end
end

local function renew_lease()
  if redis.call('ZADD', nodes_key, to_decimal(now_ms + lease_ms), node) == 1 then
    set_lapsed(node_key, false)
  end
  redis.call('EXPIRE', nodes_key, key_ttl_s)
  redis.call('EXPIRE', node_key, key_ttl_s)
end

-- Adds `amount`, from before the store was emptied, to the current `counter`. `carried` is the maximum
-- that any node has restored, so that the amount is added only once.
local function carry_over(account, counter, amount)
  local field = 'carried-' .. counter .. ':' .. account.name
  local carried = check_count(redis.call('HGET', account.key, field), account.key)
  if not sum_exceeds({amount}, {carried}) then return false end
  redis.call('HSET', account.key, field, amount)
  local replaced = sum_exceeds({carried}, {account[counter]}) and account[counter] or carried
  subtract_amount(account, counter, replaced)
  add_amount(account, counter, amount)
  return true
end

local function raise_counter(account, counter, amount)
  if not sum_exceeds({amount}, {account[counter]}) then return false end
  subtract_amount(account, counter, account[counter])
  add_amount(account, counter, amount)
  return true
end

-- Returns true if the store had lost spend of this account.
local function restore_account()
  local day, name, epoch = read_arg(), read_arg(), read_arg()
  local charged, with_orphans, refunded = read_arg(), read_arg(), read_arg()
  local epoch_changed = sum_exceeds({state.epoch}, {epoch})
  local carried = epoch_changed and carry_over(read_account(day, name), 'charged', with_orphans)
  if epoch_changed then carry_over(read_account(day, name), 'refunded', refunded) end
  local account = read_account(day, name)
  raise_counter(account, 'refunded', refunded)
  return raise_counter(account, 'charged', charged) or carried
end

local function restore_accounts()
  local restored_count = 0
  for _, lost in ipairs(read_list(restore_account)) do
    if lost then restored_count = restored_count + 1 end
  end
  return restored_count
end

local function read_reservation_arg()
  local serial, in_use, day, amount = read_arg(), read_arg() == '1', read_arg(), read_arg()
  local reservation = {day = day, amount = amount, names = read_list(read_arg)}
  return {serial = serial, in_use = in_use, reservation = reservation}
end

-- Updates this node's stored reservations to match `open_entries`.
local function reconcile_reservations(open_entries)
  local stored = read_reservations(node_key)
  local newest = tonumber(check_count(redis.call('HGET', node_key, 'newest'), node_key))
  for _, entry in ipairs(open_entries) do
    stored[entry.serial] = nil
    -- A missing reservation with a serial up to `newest` is already settled.
    if entry.in_use and tonumber(entry.serial) > newest then
      local accounts = read_accounts(entry.reservation.day, entry.reservation.names)
      open_reservation(entry.serial, entry.reservation, accounts)
      redis.call('HSET', node_key, 'newest', entry.serial)
    end
  end
  -- A rollback reintroduced these. Their cost is in the restored totals.
  for serial, reservation in pairs(stored) do close_reservation(serial, reservation, '0') end
end

function operations.join()
  if sum_exceeds({check_count(redis.call('HGET', node_key, 'generation'), node_key)}, {generation}) then
    return make_reply('lost')
  end
  if state.epoch == '0' then
    state.epoch = to_decimal(now_us)
    redis.call('HSET', state_key, 'epoch', state.epoch)
  end
  local stopped, stop_version = read_arg(), read_arg()
  local stop_lost = sum_exceeds({stop_version}, {state.stop_version})
  if stop_lost then write_stop_state(stopped, stop_version) end
  local restored_count = restore_accounts()
  reconcile_reservations(read_list(read_reservation_arg))
  redis.call('HSET', node_key, 'generation', generation)
  renew_lease()
  return make_reply('ok', nil, nil, {restored_count, stop_lost and stopped or '0'})
end

function operations.restore()
  return make_reply('ok', nil, nil, {restore_accounts(), 0})
end

function operations.beat()
  renew_lease()
  for _, expired_node in ipairs(redis.call('ZRANGEBYSCORE', nodes_key, '-inf', to_decimal(now_ms))) do
    set_lapsed(prefix .. 'node:' .. expired_node, true)
    redis.call('ZREM', nodes_key, expired_node)
  end
  return make_reply('ok', state.day, state.day and list_accounts(state.day))
end

function operations.leave()
  set_lapsed(node_key, true)
  redis.call('ZREM', nodes_key, node)
  redis.call('DEL', node_key)
  return make_reply('ok', state.day, state.day and list_accounts(state.day))
end

