-- Instances that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('orders schema'));

CREATE TABLE IF NOT EXISTS orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cents bigint NOT NULL CHECK (cents > 0),
    paid boolean NOT NULL DEFAULT false,
    -- Set while the card may have been charged and the ledger does not say so.
    charging_since timestamptz
);
CREATE INDEX IF NOT EXISTS orders_charging ON orders (charging_since) WHERE charging_since IS NOT NULL;

-- With no unique key, so that the tests show what the lock and the fence do alone. Give yours one.
CREATE TABLE IF NOT EXISTS ledger (
    order_id bigint NOT NULL,
    cents bigint NOT NULL,
    charge bigint NOT NULL,
    token bigint NOT NULL
);
-- Code that forgets to claim books nothing. Orders are created with no lock, so their table stays open.
SELECT redfence_protect('ledger');

-- The records of the stand-in in gateway.rs.
CREATE TABLE IF NOT EXISTS gateway_charges (
    id bigint GENERATED ALWAYS AS IDENTITY,
    idempotency_key text PRIMARY KEY,
    cents bigint NOT NULL
);
