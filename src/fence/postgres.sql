-- redfence's fence for PostgreSQL, format 2. Copy this file into a migration.
--
--   redfence_claim(resource, token)          first statement of a transaction that writes
--   redfence_claim_shared(resource, token)   the same, for the holder of a read lock
--   redfence_protect(table)                  makes the table refuse a write that has no claim
--   redfence_prune(older_than, max_rows)     forgets idle resources; returns how many
--   redfence_version()                       the format that is installed
--
-- A stale token raises SQLSTATE RF001 with the detail "offered=N current=M", and a write with no claim RF002.
-- The file is one statement, so it installs wholly or not at all, any number of times.
DO $install$
DECLARE
    callers_path text := current_setting('search_path');
    reached record;  -- the fence that the caller's claims reach now
    home name;       -- the schema to install in
    home_owner regrole;
    installed integer;
BEGIN
    -- Services that start together may all install. The key spells "redfence" in ASCII.
    PERFORM pg_advisory_xact_lock(8243105083922735973);

    -- Keep to a fence that is on the search path. A new one ahead of it would hide its tokens.
    SELECT nspname, proconfig[1] LIKE '%, pg_temp' AS is_bound INTO reached
    FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE proname = 'redfence_advance' AND pg_function_is_visible(pg_proc.oid);
    home := coalesce(
        -- A fence that was merged into another is a view of that one.
        (SELECT nspname FROM pg_rewrite
         JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
         JOIN pg_class ON pg_class.oid = refobjid AND relname = 'redfence_fence' AND relkind = 'r'
         JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE ev_class = to_regclass(quote_ident(reached.nspname) || '.redfence_fence') LIMIT 1),
        reached.nspname,
        current_schema());
    IF home IS NULL THEN
        RAISE EXCEPTION 'redfence: no schema on the search path exists' USING ERRCODE = 'invalid_schema_name';
    END IF;

    -- Every function below is bound to this path. Temporary tables would come first if they were not named.
    PERFORM set_config('search_path', format('%I, pg_temp', home), true);
    SELECT relowner INTO home_owner FROM pg_class WHERE oid = to_regclass(format('%I.redfence_fence', home));
    IF to_regprocedure('redfence_version()') IS NOT NULL THEN
        installed := redfence_version();
    END IF;

    IF installed > 2 THEN
        RAISE EXCEPTION 'redfence: format % is installed, and this file is the older format 2', installed
            USING ERRCODE = 'object_not_in_prerequisite_state';
    ELSIF NOT reached.is_bound OR installed = 1 AND to_regprocedure('redfence_merge(regnamespace)') IS NULL THEN
        RAISE EXCEPTION 'redfence: the fence in schema % is from redfence 0.1.0; run upgrade.sql first', reached.nspname
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'It is src/fence/upgrade.sql, or fence::postgres::UPGRADE_SQL. Run it as the owner of the fence.';
    ELSIF NOT pg_has_role(home_owner, 'USAGE') THEN
        IF installed IS DISTINCT FROM 2 THEN
            RAISE EXCEPTION 'redfence: the fence in schema % needs this install from the role that owns it (%)', home, home_owner
                USING ERRCODE = 'insufficient_privilege';
        END IF;
        -- A role that only claims has nothing to do.
        PERFORM set_config('search_path', callers_path, true);
        RETURN;
    END IF;

    CREATE TABLE IF NOT EXISTS redfence_fence (
        resource text COLLATE "C" PRIMARY KEY,
        -- The highest token that it has seen from an exclusive holder, and from a shared one.
        writer bigint NOT NULL,
        reader bigint NOT NULL,
        -- redfence_floor as the row began: the most that was forgotten of this resource.
        floor bigint,
        claimed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
        -- When the row began, or its highest token last rose.
        advanced_at timestamptz NOT NULL DEFAULT statement_timestamp()
    );

    -- The highest token that pruning has forgotten; nothing lower starts a row. It is a sequence because a
    -- sequence ignores snapshots: a REPEATABLE READ transaction that began before a prune sees it too.
    CREATE SEQUENCE IF NOT EXISTS redfence_floor MINVALUE 0 START 0;

    -- Format 1 kept the two times with a trigger.
    IF installed = 1 THEN
        DROP FUNCTION IF EXISTS redfence_stamp() CASCADE;
    END IF;

    CREATE OR REPLACE FUNCTION redfence_version() RETURNS integer
    LANGUAGE sql STABLE AS 'SELECT 2';

    -- The rule behind both kinds of claim. Not STRICT, which would let a NULL token pass unchecked.
    CREATE OR REPLACE FUNCTION redfence_advance(resource text, token bigint, shared boolean) RETURNS void
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
    #variable_conflict use_column
    DECLARE
        highest bigint;
        forgotten bigint;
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
                reader = greatest(fence.reader, excluded.reader),
                claimed_at = clock_timestamp(),
                advanced_at = CASE WHEN token > greatest(fence.writer, fence.reader) THEN clock_timestamp()
                                   ELSE fence.advanced_at END,
                -- A row from before upgrade.sql has no floor, but each of its tokens passed the floor of its day.
                floor = coalesce(fence.floor, least(coalesce(nullif(fence.writer, 0), fence.reader),
                                                    (SELECT last_value FROM redfence_floor)))
        RETURNING CASE WHEN shared THEN fence.writer ELSE greatest(fence.writer, fence.reader) END, fence.floor
        INTO highest, forgotten;

        -- A new row. Read the floor only now: a prune that took the old row raised it before letting go.
        -- A plain UPDATE would search the table, and at SERIALIZABLE conflict with claims of other resources.
        IF forgotten IS NULL THEN
            SELECT last_value INTO forgotten FROM redfence_floor;
            INSERT INTO redfence_fence (resource, writer, reader) VALUES (redfence_advance.resource, 0, 0)
            ON CONFLICT (resource) DO UPDATE SET floor = forgotten;
        END IF;

        IF token < greatest(highest, forgotten) THEN
            RAISE EXCEPTION 'redfence: stale token for %', quote_literal(resource)
                USING ERRCODE = 'RF001',
                      DETAIL = format('offered=%s current=%s', token, greatest(highest, forgotten)),
                      HINT = CASE WHEN token < highest THEN 'A later holder has overtaken this one.'
                                  ELSE 'redfence_prune has forgotten a higher token, which may have been this resource''s.'
                             END || ' Roll back, and take the lock again.';
        END IF;

        -- For redfence_protect. Like the row's lock, this ends with the transaction or the savepoint.
        IF NOT shared THEN
            PERFORM set_config('redfence.claimed_in', txid_current()::text, true);
        END IF;
    END
    $body$;

    CREATE OR REPLACE FUNCTION redfence_claim(resource text, token bigint) RETURNS void
    LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_advance(resource, token, false)';

    CREATE OR REPLACE FUNCTION redfence_claim_shared(resource text, token bigint) RETURNS void
    LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_advance(resource, token, true)';

    CREATE OR REPLACE FUNCTION redfence_require_claim() RETURNS trigger
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
    BEGIN
        IF current_setting('redfence.claimed_in', true) IS DISTINCT FROM txid_current()::text THEN
            RAISE EXCEPTION 'redfence: % on the protected table % has no claim in its transaction', TG_OP, TG_RELID::regclass
                USING ERRCODE = 'RF002',
                      HINT = 'Call redfence_claim first, between the same BEGIN and COMMIT. '
                             'In autocommit a claim ends with its statement, and a shared claim allows no write.';
        END IF;
        RETURN coalesce(NEW, OLD);
    END
    $body$;

    -- A trigger for each row, since only those reach the table's partitions. TRUNCATE fires none of them.
    CREATE OR REPLACE FUNCTION redfence_protect(target regclass) RETURNS void
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
    DECLARE
        missing record;
    BEGIN
        IF target IS NULL THEN
            RAISE EXCEPTION 'redfence: redfence_protect takes a table, not NULL' USING ERRCODE = 'invalid_parameter_value';
        END IF;
        PERFORM pg_advisory_xact_lock(8243105083922735973);
        -- Creating a trigger waits for every open write, so a table that has them is left alone.
        FOR missing IN
            SELECT * FROM (VALUES ('redfence_protect', 'INSERT OR UPDATE OR DELETE', 'ROW'),
                                  ('redfence_protect_truncate', 'TRUNCATE', 'STATEMENT')) AS wanted (name, events, level)
            WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = target AND tgname = name AND tgenabled <> 'D')
        LOOP
            EXECUTE format('DROP TRIGGER IF EXISTS %1$I ON %2$s;
                            CREATE TRIGGER %1$I BEFORE %3$s ON %2$s FOR EACH %4$s EXECUTE FUNCTION redfence_require_claim()',
                           missing.name, target, missing.events, missing.level);
        END LOOP;
    END
    $body$;

    -- If the server's clock is wrong, pruning comes early or late, and is still safe.
    CREATE OR REPLACE FUNCTION redfence_prune(older_than interval, max_rows integer DEFAULT 1000000) RETURNS bigint
    LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
    DECLARE
        cutoff timestamptz := statement_timestamp() - older_than;
        highest_allowed bigint;
        idle tid[];
        oldest_snapshot integer;
        forgotten bigint;
        highest bigint;
    BEGIN
        IF older_than IS NULL OR older_than <= interval '0' OR max_rows IS NULL OR max_rows < 1 THEN
            RAISE EXCEPTION 'redfence: older_than and max_rows must be above zero'
                USING ERRCODE = 'invalid_parameter_value';
        END IF;

        -- One prune at a time, or the slower of two could lower the floor.
        PERFORM pg_advisory_xact_lock(8243105083922735973);

        -- Tokens of different names have no order. A floor above those that are arriving would refuse new resources.
        SELECT greatest(coalesce(min(greatest(writer, reader)), 9007199254740991), (SELECT last_value FROM redfence_floor))
        INTO highest_allowed FROM redfence_fence WHERE advanced_at >= cutoff;

        idle := ARRAY(SELECT ctid FROM redfence_fence
                      WHERE claimed_at < cutoff AND greatest(writer, reader) <= highest_allowed
                      LIMIT max_rows FOR UPDATE SKIP LOCKED);

        -- A transaction that cannot see a row's last claim needs that row, to fail with 40001.
        -- Look only now: one that starts later sees the rows as they are locked.
        PERFORM pg_stat_clear_snapshot();
        SELECT max(age(backend_xmin)) INTO oldest_snapshot FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL;

        WITH gone AS (
            DELETE FROM redfence_fence
            -- An age far below zero is that of a row so old that the count has wrapped around.
            WHERE ctid IN (SELECT unnest(idle))
              AND (oldest_snapshot IS NULL OR age(xmin) NOT BETWEEN -1000000000 AND oldest_snapshot)
            RETURNING greatest(writer, reader) AS token
        )
        SELECT count(*), max(token) INTO forgotten, highest FROM gone;

        PERFORM setval('redfence_floor', highest) FROM redfence_floor WHERE last_value < highest;
        RETURN forgotten;
    END
    $body$;

    -- After an administrator's install, the fence's owner must still be able to install.
    IF home_owner IS NOT NULL THEN
        EXECUTE format('ALTER FUNCTION redfence_protect(regclass) OWNER TO %1$s;
                        ALTER FUNCTION redfence_require_claim() OWNER TO %1$s', home_owner);
    END IF;

    PERFORM set_config('search_path', callers_path, true);
END
$install$;
