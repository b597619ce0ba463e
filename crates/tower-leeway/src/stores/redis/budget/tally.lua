-- One budget's counters. KEYS: the tally, the leases of its reservations, and the ids that have ended.
-- An amount is "calls tokens money". A reservation is made if what is used is within the caller's bound.
local tally, leases, ended = KEYS[1], KEYS[2], KEYS[3]
local verb, id, lifetime, lease = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local MOST, NOTHING = 2 ^ 53, { 0, 0, 0 }
-- How long the other processes get to report what they remember of a lost tally.
local RECOVERY = 2000
-- How long an id that has ended is remembered: twice as long as a process keeps trying to settle.
local MEMORY = 2 * 3600 * 1000

local function parse(text)
  local calls, tokens, money = (text or ''):match('^(-?%d+) (-?%d+) (-?%d+)$')
  return calls and { tonumber(calls), tonumber(tokens), tonumber(money) }
end
local function show(amount)
  return digits(amount[1]) .. ' ' .. digits(amount[2]) .. ' ' .. digits(amount[3])
end
local function add(one, other, sign)
  local sum = {}
  for i = 1, 3 do sum[i] = math.max(0, math.min(MOST, one[i] + (sign or 1) * other[i])) end
  return sum
end
local function within(amount, bound)
  return amount[1] <= bound[1] and amount[2] <= bound[2] and amount[3] <= bound[3]
end

own(tally, 'hash')
own(leases, 'zset')
own(ended, 'zset')
local stored = redis.call('HMGET', tally, 'birth', 'serial', 'spent', 'held', 'recovered', 'pause',
  'estimated', 'margin')
local birth, serial = (stored[1] or ''):match('^%d+$'), tonumber((stored[2] or ''):match('^%d+$'))
local spent, held, recovered = parse(stored[3]), parse(stored[4]), parse(stored[5])
local pause = math.min(tonumber(stored[6]) or 0, now + RECOVERY)
-- The part of `spent` that no reply stated, and the part of `held` that is beyond the calls' estimates.
local estimated, margin = parse(stored[7]) or NOTHING, parse(stored[8]) or NOTHING

-- What the caller last saw. A tally that is behind it was restored from an old copy.
local seen_birth, seen_serial, seen_used = ARGV[5], tonumber(ARGV[6]), parse(ARGV[7])
local is_whole = birth and serial and spent and held and recovered
if not is_whole or (birth == seen_birth and serial < seen_serial) then
  redis.call('DEL', tally, leases, ended)
  birth, serial, spent, held, recovered, pause = digits(now_us), 0, NOTHING, NOTHING, NOTHING, 0
  estimated, margin = NOTHING, NOTHING
end
if birth ~= seen_birth and not within(seen_used, recovered) then
  recovered = add(recovered, add(seen_used, recovered, -1))
  serial, pause = serial + 1, now + RECOVERY
elseif verb == 'remind' then
  return
end

-- Takes a reservation out of what is held, and returns its call's estimate.
local function release(holder, amount)
  local own_margin = parse(redis.call('HGET', tally, 'margin:' .. holder)) or NOTHING
  redis.call('HDEL', tally, 'margin:' .. holder)
  held, margin = add(held, amount, -1), add(margin, own_margin, -1)
  return add(amount, own_margin, -1)
end

-- A holder that has died may have sent its call, so it is charged its estimate. The hold then shows
-- that charge, in case the holder is alive and settles after all.
for _, lapsed in ipairs(redis.call('ZRANGEBYSCORE', leases, '-inf', now, 'LIMIT', 0, 1000)) do
  local amount = parse(redis.call('HGET', tally, 'hold:' .. lapsed))
  redis.call('ZREM', leases, lapsed)
  if amount then
    local estimate = release(lapsed, amount)
    spent, estimated, serial = add(spent, estimate), add(estimated, estimate), serial + 1
    redis.call('HSET', tally, 'hold:' .. lapsed, show(estimate))
    redis.call('ZADD', ended, digits(now), lapsed)
  end
end
for _, old in ipairs(redis.call('ZRANGEBYSCORE', ended, '-inf', digits(now - MEMORY), 'LIMIT', 0, 1000)) do
  redis.call('HDEL', tally, 'hold:' .. old, 'done:' .. old)
  redis.call('ZREM', ended, old)
end
if redis.call('EXISTS', leases) == 0 then held, margin = NOTHING, NOTHING end

local hold, done = 'hold:' .. id, 'done:' .. id
local own_hold = parse(redis.call('HGET', tally, hold))
local is_done = redis.call('HEXISTS', tally, done) == 1

if verb == 'reserve' and not own_hold and not is_done and now >= pause then
  local wanted, bound = add(parse(ARGV[8]), NOTHING), parse(ARGV[9])
  if within(add(add(spent, recovered), held), bound) then
    local own_margin = add(wanted, parse(ARGV[10]), -1)
    own_hold, held, margin, serial = wanted, add(held, wanted), add(margin, own_margin), serial + 1
    redis.call('HSET', tally, hold, show(wanted), 'margin:' .. id, show(own_margin))
    redis.call('ZADD', leases, digits(now + lease), id)
  end
elseif verb == 'renew' then
  redis.call('ZADD', leases, 'XX', digits(now + lease), id)
elseif verb == 'settle' and not is_done then
  local cost, state = parse(ARGV[8]), ARGV[9]
  if own_hold and redis.call('ZREM', leases, id) == 1 then
    release(id, own_hold)
  elseif own_hold then
    spent, estimated = add(spent, own_hold, -1), add(estimated, own_hold, -1)
  end
  if own_hold or state == 'unchecked' then
    spent, estimated, serial = add(spent, cost), add(estimated, parse(ARGV[10])), serial + 1
  end
  redis.call('HDEL', tally, hold)
  -- A reservation that is still on its way must find that it is too late.
  if not own_hold or state ~= 'held' then
    redis.call('HSET', tally, done, 1)
    redis.call('ZADD', ended, digits(now), id)
  end
end

redis.call('HSET', tally, 'birth', birth, 'serial', digits(serial), 'spent', show(spent),
  'held', show(held), 'recovered', show(recovered), 'pause', digits(pause),
  'estimated', show(estimated), 'margin', show(margin))
-- A refusal leaves the expiry alone, or a run that is spent and keeps asking would never end.
local left = redis.call('PTTL', tally)
if own_hold or verb == 'settle' or left < 0 then
  left = math.max(lifetime + redis.call('EXISTS', leases) * lease, pause - now)
  redis.call('PEXPIRE', tally, digits(left))
  redis.call('PEXPIRE', leases, digits(left))
end
redis.call('PEXPIRE', ended, digits(left))
return { own_hold and 1 or 0, birth, serial, left, { add(spent, recovered), estimated, held, margin } }
