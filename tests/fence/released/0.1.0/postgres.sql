-- redfence's fence for PostgreSQL, format 1. Copy this file into a migration.
--
--   redfence_claim(resource, token)          first statement of a transaction that writes
--   redfence_claim_shared(resource, token)   the same, for the holder of a read lock
--   redfence_prune(older_than, max_rows)     forgets old resources; returns how many
--   redfence_version()                       the format that is installed
--
-- A stale token raises SQLSTATE RF001 with the detail "offered=N current=M".
-- The file is one statement, so it installs wholly or not at all, any number of times.
DO $install$
BEGIN
    -- Services that start together may all install. The key spells "redfence" in ASCII.
    PERFORM pg_advisory_xact_lock(8243105083922735973);

    IF to_regprocedure('redfence_version()') IS NOT NULL THEN
        IF redfence_version() > 1 THEN
            RAISE EXCEPTION 'redfence: format % is installed, and this file is the older format 1', redfence_version()
                USING ERRCODE = 'object_not_in_prerequisite_state';
        END IF;
    END IF;

    -- The highest token that each resource has seen, from exclusive and from shared holders.
    CREATE TABLE IF NOT EXISTS redfence_fence (
        resource text COLLATE "C" PRIMARY KEY,
        writer bigint NOT NULL,
        reader bigint NOT NULL
    );

    -- The highest token that pruning has forgotten; nothing lower passes. It is a sequence because a
    -- sequence ignores snapshots: a REPEATABLE READ transaction that began before a prune sees it too.
    CREATE SEQUENCE IF NOT EXISTS redfence_floor MINVALUE 0 START 0;

    CREATE OR REPLACE FUNCTION redfence_version() RETURNS integer
    LANGUAGE sql STABLE AS 'SELECT 1';

    -- The rule behind both kinds of claim. Not STRICT, which would let a NULL token pass unchecked.
    CREATE OR REPLACE FUNCTION redfence_advance(resource text, token bigint, shared boolean) RETURNS void
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
    #variable_conflict use_column
    DECLARE
        highest bigint;
    BEGIN
        IF resource IS NULL OR octet_length(resource) NOT BETWEEN 1 AND 1024 THEN
            RAISE EXCEPTION 'redfence: a resource name has 1 to 1024 bytes'
                USING ERRCODE = 'invalid_parameter_value';
        END IF;
        IF token IS NULL OR token NOT BETWEEN 0 AND 9007199254740991 THEN
            RAISE EXCEPTION 'redfence: a fencing token is a whole number from 0 to 2^53 - 1, not %', token
                USING ERRCODE = 'invalid_parameter_value';
        END IF;

        -- Locks the row until the transaction ends, also when two first claims race.
        INSERT INTO redfence_fence AS fence (resource, writer, reader)
        VALUES (redfence_advance.resource,
                CASE WHEN shared THEN 0 ELSE token END,
                CASE WHEN shared THEN token ELSE 0 END)
        ON CONFLICT (resource) DO UPDATE
            SET writer = greatest(fence.writer, excluded.writer),
                reader = greatest(fence.reader, excluded.reader)
        RETURNING CASE WHEN shared THEN fence.writer ELSE greatest(fence.writer, fence.reader) END
        INTO highest;

        -- Read only now: a prune that took this resource's row raised the floor before letting go of it.
        SELECT greatest(highest, last_value) INTO highest FROM redfence_floor;

        IF token < highest THEN
            RAISE EXCEPTION 'redfence: stale token for %', quote_literal(resource)
                USING ERRCODE = 'RF001',
                      DETAIL = format('offered=%s current=%s', token, highest),
                      HINT = 'A later holder has overtaken this one. Roll back, and take the lock again.';
        END IF;
    END
    $body$;

    CREATE OR REPLACE FUNCTION redfence_claim(resource text, token bigint) RETURNS void
    LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_advance(resource, token, false)';

    CREATE OR REPLACE FUNCTION redfence_claim_shared(resource text, token bigint) RETURNS void
    LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_advance(resource, token, true)';

    -- A token is about the time of its grant, in microseconds since the epoch. If a clock is wrong,
    -- pruning comes early or late, and is still safe: the floor is a token that was seen.
    CREATE OR REPLACE FUNCTION redfence_prune(older_than interval, max_rows integer DEFAULT 10000) RETURNS bigint
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
    DECLARE
        cutoff bigint := extract(epoch FROM clock_timestamp() - older_than) * 1000000;
        forgotten bigint;
        highest bigint;
    BEGIN
        IF older_than IS NULL OR older_than <= interval '0' OR max_rows IS NULL OR max_rows < 1 THEN
            RAISE EXCEPTION 'redfence: older_than and max_rows must be above zero'
                USING ERRCODE = 'invalid_parameter_value';
        END IF;

        -- One prune at a time, or the slower of two could lower the floor.
        PERFORM pg_advisory_xact_lock(8243105083922735973);

        WITH gone AS (
            DELETE FROM redfence_fence
            WHERE resource = ANY (ARRAY(
                SELECT resource FROM redfence_fence
                WHERE greatest(writer, reader) < cutoff
                LIMIT max_rows FOR UPDATE SKIP LOCKED))
            RETURNING greatest(writer, reader) AS token
        )
        SELECT count(*), max(token) INTO forgotten, highest FROM gone;

        PERFORM setval('redfence_floor', highest) FROM redfence_floor WHERE last_value < highest;
        RETURN forgotten;
    END
    $body$;
END
$install$;
