-- redfence's fence for PostgreSQL, format 1. Copy this file into a migration.
--
--   redfence_claim(resource, token)          first statement of a transaction that writes
--   redfence_claim_shared(resource, token)   the same, for the holder of a read lock
--   redfence_prune(older_than, max_rows)     forgets idle resources; returns how many
--   redfence_merge(schema)                   makes another schema's fence a part of this one
--   redfence_version()                       the format that is installed
--
-- A stale token raises SQLSTATE RF001 with the detail "offered=N current=M".
-- The file is one statement, so it installs or upgrades wholly or not at all, any number of times.
DO $install$
DECLARE
    callers_path text := current_setting('search_path');
    home name := current_schema();  -- the schema of the fence
    home_owner oid;
    to_merge name[];
    left_apart name[];
    other name;
BEGIN
    -- Services that start together may all install. The key spells "redfence" in ASCII.
    PERFORM pg_advisory_xact_lock(8243105083922735973);

    IF home IS NULL THEN
        RAISE EXCEPTION 'redfence: no schema on the search path exists' USING ERRCODE = 'invalid_schema_name';
    END IF;

    -- Step 1: find the fence's schema. It is the current one, with two exceptions.
    home := coalesce(
        -- This schema's fence was merged into another, and left a view of it.
        (SELECT nspname FROM pg_rewrite
         JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
         JOIN pg_class ON pg_class.oid = refobjid AND relname = 'redfence_fence' AND relkind = 'r'
         JOIN pg_namespace ON pg_namespace.oid = relnamespace
         WHERE ev_class = to_regclass(format('%I.redfence_fence', home)) LIMIT 1),
        -- Only "$user" chose this schema, now and at any earlier install, and the path goes on to
        -- a fence in which this role may claim.
        (SELECT later FROM unnest((current_schemas(false))[2:]) WITH ORDINALITY AS path (later, place)
         WHERE home = current_user AND callers_path ~ '^\s*"?\$user'
           AND to_regprocedure(format('%I.redfence_merge(regnamespace)', home)) IS NULL
           AND NOT EXISTS (SELECT FROM pg_proc
                           WHERE oid = to_regprocedure(format('%I.redfence_advance(text, bigint, boolean)', home))
                             AND proconfig::text NOT LIKE '%$user%')
           AND has_table_privilege(to_regclass(format('%I.redfence_fence', later)), 'INSERT')
           AND (SELECT relkind FROM pg_class WHERE oid = to_regclass(format('%I.redfence_fence', later))) = 'r'
         ORDER BY place LIMIT 1),
        home);

    -- Every function below keeps this path. Temporary tables would come first if they were not named.
    PERFORM set_config('search_path', format('%I, pg_temp', home), true);
    SELECT relowner INTO home_owner FROM pg_class WHERE oid = to_regclass(format('%I.redfence_fence', home));

    IF to_regprocedure('redfence_version()') IS NOT NULL THEN
        IF redfence_version() > 1 THEN
            RAISE EXCEPTION 'redfence: format % is installed, and this file is the older format 1', redfence_version()
                USING ERRCODE = 'object_not_in_prerequisite_state';
        END IF;
    END IF;

    -- Step 2: find the fences that split off from this one. The functions of redfence 0.1.0 keep the
    -- search path of their install, so those paths tell which tables they reached.
    WITH paths AS (
        SELECT nspname, ARRAY(
            SELECT coalesce(replace(entry[1], '""', '"'), lower(entry[2]))
            FROM regexp_matches(substr(setting, 13), '"((?:[^"]|"")*)"|([^,\s]+)', 'g') AS entry) AS path
        FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace, unnest(proconfig) AS setting
        WHERE proname = 'redfence_advance' AND setting LIKE 'search\_path=%'
    ), others AS (
        SELECT DISTINCT nspname, theirs.path AS theirs, (SELECT path FROM paths WHERE nspname = home) AS ours,
               (SELECT oid FROM pg_roles WHERE rolname = nspname) AS namesake,
               EXISTS (SELECT FROM pg_proc WHERE pronamespace = relnamespace AND proname = 'redfence_merge') AS upgraded
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace LEFT JOIN paths AS theirs USING (nspname)
        WHERE nspname <> home AND relpersistence <> 't'
          AND (relname = 'redfence_floor' AND relkind = 'S'
               OR relname = 'redfence_fence' AND relkind = 'r'
                  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = pg_class.oid AND attname = 'writer'))
    ), judged AS (
        SELECT nspname,
               -- The functions of one fence have been writing to the other, for every role.
               array_position(ours, nspname::text) < array_position(ours, home::text)
                   OR array_position(theirs, home::text) < array_position(theirs, nspname::text) AS shadows,
               -- "$user" put it in the way of one role. Nobody asked for a fence in that schema by name.
               namesake IS NOT NULL AND NOT upgraded AND NOT coalesce(nspname::text = ANY (theirs), false)
                   AND (home::text = ANY (theirs) OR '$user' = ANY (ours)) AS by_role,
               -- That role is meant to claim here. A tenant is not.
               CASE WHEN home::text = ANY (coalesce(theirs, ours))
                    THEN has_table_privilege(namesake, fence.oid, 'INSERT')
                    ELSE namesake IN (SELECT grantee FROM aclexplode(fence.relacl) WHERE privilege_type = 'INSERT')
               END AS claims_here
        FROM others LEFT JOIN pg_class AS fence ON fence.oid = to_regclass(format('%I.redfence_fence', home))
    )
    SELECT array_agg(nspname ORDER BY nspname) FILTER (WHERE shadows OR by_role AND claims_here),
           array_agg(nspname ORDER BY nspname) FILTER (WHERE by_role AND (shadows OR claims_here) IS NOT TRUE)
    INTO to_merge, left_apart FROM judged;

    IF left_apart IS NOT NULL THEN
        RAISE WARNING 'redfence: the fences in the schemas % stay apart from the one in %', left_apart, home
            USING HINT = 'If two of them guard the same data, a stale write can pass: join them with redfence_merge.';
    END IF;

    -- Step 3: the table and the functions. A role that only claims has nothing to do here.
    IF NOT pg_has_role(home_owner, 'USAGE') THEN
        IF (SELECT count(*) = 2 AND count(DISTINCT proconfig[1]) = 1 FROM pg_proc
            WHERE proname IN ('redfence_advance', 'redfence_merge') AND pg_function_is_visible(oid)) IS NOT TRUE THEN
            RAISE EXCEPTION 'redfence: the fence in schema % needs an upgrade, by the role that owns it (%)',
                home, home_owner::regrole USING ERRCODE = 'insufficient_privilege';
        END IF;
    ELSE
        -- The highest token that each resource has seen, from exclusive and from shared holders.
        CREATE TABLE IF NOT EXISTS redfence_fence (
            resource text COLLATE "C" PRIMARY KEY,
            writer bigint NOT NULL,
            reader bigint NOT NULL
        );

        -- The highest token that pruning has forgotten; nothing lower starts a row. It is a sequence because a
        -- sequence ignores snapshots: a REPEATABLE READ transaction that began before a prune sees it too.
        CREATE SEQUENCE IF NOT EXISTS redfence_floor MINVALUE 0 START 0;

        -- A trigger, so that the times are kept also if the functions of 0.1.0 are installed again.
        CREATE OR REPLACE FUNCTION redfence_stamp() RETURNS trigger
        LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
        BEGIN
            NEW.claimed_at := clock_timestamp();
            IF greatest(NEW.writer, NEW.reader) > greatest(OLD.writer, OLD.reader) THEN
                NEW.advanced_at := NEW.claimed_at;
            END IF;
            RETURN NEW;
        END
        $body$;

        -- This waits for open claims and holds up new ones, so it is done only once. It rewrites no row.
        IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'redfence_fence'::regclass AND tgname = 'redfence_stamp') THEN
            ALTER TABLE redfence_fence
                -- redfence_floor as the row began: the most that was forgotten of this resource.
                ADD IF NOT EXISTS floor bigint,
                ADD IF NOT EXISTS claimed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
                -- When the row began, or its highest token last rose.
                ADD IF NOT EXISTS advanced_at timestamptz NOT NULL DEFAULT statement_timestamp();
            -- At REPEATABLE READ, the test above misses an install that has just committed.
            DROP TRIGGER IF EXISTS redfence_stamp ON redfence_fence;
            CREATE TRIGGER redfence_stamp BEFORE UPDATE OF writer, reader ON redfence_fence
                FOR EACH ROW EXECUTE FUNCTION redfence_stamp();
        END IF;

        CREATE OR REPLACE FUNCTION redfence_version() RETURNS integer
        LANGUAGE sql STABLE AS 'SELECT 1';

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
                    -- A row of 0.1.0 has no floor, but each of its tokens passed the floor of its day.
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
        END
        $body$;

        CREATE OR REPLACE FUNCTION redfence_claim(resource text, token bigint) RETURNS void
        LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_advance(resource, token, false)';

        CREATE OR REPLACE FUNCTION redfence_claim_shared(resource text, token bigint) RETURNS void
        LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_advance(resource, token, true)';

        -- If the server's clock is wrong, pruning comes early or late, and is still safe.
        CREATE OR REPLACE FUNCTION redfence_prune(older_than interval, max_rows integer DEFAULT 10000) RETURNS bigint
        LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
        DECLARE
            cutoff timestamptz := statement_timestamp() - older_than;
            highest_allowed bigint;
            idle text[];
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

            idle := ARRAY(SELECT resource FROM redfence_fence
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
                WHERE resource = ANY (idle)
                  AND (oldest_snapshot IS NULL OR age(xmin) NOT BETWEEN -1000000000 AND oldest_snapshot)
                RETURNING greatest(writer, reader) AS token
            )
            SELECT count(*), max(token) INTO forgotten, highest FROM gone;

            PERFORM setval('redfence_floor', highest) FROM redfence_floor WHERE last_value < highest;
            RETURN forgotten;
        END
        $body$;

        -- The other schema keeps its names, as views and functions that lead here. Were they dropped,
        -- the next install in that schema would start an empty fence. With row security off, a policy that
        -- would hide tokens is an error.
        CREATE OR REPLACE FUNCTION redfence_merge(other regnamespace) RETURNS void
        LANGUAGE plpgsql SET search_path FROM CURRENT SET row_security = off AS $body$
        DECLARE
            home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'redfence_fence'::regclass);
            relation record;
            access record;
            highest bigint;
        BEGIN
            PERFORM pg_advisory_xact_lock(8243105083922735973);
            IF other = home OR NOT EXISTS (
                SELECT FROM pg_class WHERE relnamespace = other AND relname IN ('redfence_fence', 'redfence_floor')) THEN
                RAISE EXCEPTION 'redfence: schema % has no other fence', other USING ERRCODE = 'invalid_parameter_value';
            END IF;
            IF EXISTS (SELECT FROM pg_class WHERE relnamespace = other AND relname = 'redfence_fence' AND relkind = 'v'
                       AND NOT EXISTS (SELECT FROM pg_rewrite JOIN pg_depend ON objid = pg_rewrite.oid
                                       WHERE ev_class = pg_class.oid AND refobjid = 'redfence_fence'::regclass)) THEN
                RAISE EXCEPTION 'redfence: the fence in schema % is already part of a third', other
                    USING ERRCODE = 'invalid_parameter_value';
            END IF;

            FOR relation IN
                WITH present AS (
                    SELECT relname, relkind, relowner, coalesce(relacl, acldefault('r', relowner)) AS acl FROM pg_class
                    WHERE relnamespace = other AND relname IN ('redfence_fence', 'redfence_floor')
                ), wanted AS (
                    SELECT * FROM present WHERE relkind IN ('r', 'S')
                    -- A table with no sequence beside it gets the floor's view too. Otherwise 0.1.0 could
                    -- install a sequence there, and prune this fence's rows without raising its floor.
                    UNION ALL
                    SELECT 'redfence_floor', NULL, relowner, acl FROM present
                    WHERE relkind = 'r' AND (SELECT count(*) FROM present) = 1
                )
                SELECT format('%s.%I', other, relname) AS name, relkind, relowner::regrole AS owner, acl
                FROM wanted ORDER BY relname  -- the table first, as a claim locks them
            LOOP
                IF NOT pg_has_role(relation.owner, 'USAGE')
                   OR NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = 'redfence_fence'::regclass), 'USAGE') THEN
                    RAISE EXCEPTION 'redfence: merging the fence in schema % into the one in % takes a role that owns both', other, home
                        USING ERRCODE = 'insufficient_privilege',
                              HINT = 'To keep it apart, first run the install with only its schema on the search path.';
                END IF;
                -- A snapshot would hide the claims that commit while this waits for its locks.
                IF current_setting('transaction_isolation') <> 'read committed' THEN
                    RAISE EXCEPTION 'redfence: merging the fence in schema % takes a READ COMMITTED transaction', other
                        USING ERRCODE = 'invalid_transaction_state';
                END IF;

                IF relation.relkind = 'r' THEN
                    EXECUTE format('LOCK TABLE %s, redfence_fence', relation.name);
                    EXECUTE format(
                        'INSERT INTO redfence_fence AS fence (resource, writer, reader) SELECT resource, writer, reader FROM %s
                         ON CONFLICT (resource) DO UPDATE
                         SET writer = greatest(fence.writer, excluded.writer), reader = greatest(fence.reader, excluded.reader)',
                        relation.name);
                    EXECUTE format('DROP TABLE %s; CREATE VIEW %1$s AS SELECT resource, writer, reader FROM redfence_fence', relation.name);
                ELSIF relation.relkind = 'S' THEN
                    LOCK TABLE redfence_fence;
                    EXECUTE format('SELECT last_value FROM %s', relation.name) INTO highest;
                    PERFORM setval('redfence_floor', highest) FROM redfence_floor WHERE last_value < highest;
                    EXECUTE format('DROP SEQUENCE %s; CREATE VIEW %1$s AS SELECT last_value FROM redfence_floor', relation.name);
                ELSE
                    EXECUTE format('CREATE VIEW %s AS SELECT last_value FROM redfence_floor', relation.name);
                END IF;

                -- Either fence may have forgotten a higher token of a resource that the other still has.
                SELECT last_value INTO highest FROM redfence_floor;
                UPDATE redfence_fence SET floor = highest WHERE floor IS DISTINCT FROM highest;

                -- A view acts with its owner's rights, so nobody gains any on this fence's table.
                EXECUTE format('ALTER VIEW %s OWNER TO %s', relation.name, relation.owner);
                FOR access IN
                    SELECT privilege_type, grantee, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
                    FROM aclexplode(relation.acl) WHERE privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
                LOOP
                    EXECUTE format('GRANT %s ON %s TO %s', access.privilege_type, relation.name, access.role);
                    -- A grant on all tables leaves out the sequence, which this role has not needed so far.
                    IF access.privilege_type = 'INSERT' AND has_table_privilege(access.grantee, 'redfence_fence', 'INSERT') THEN
                        EXECUTE format('GRANT SELECT ON redfence_floor TO %s', access.role);
                    END IF;
                END LOOP;
            END LOOP;

            IF EXISTS (SELECT FROM pg_proc WHERE pronamespace = other AND proname = 'redfence_advance') THEN
                EXECUTE format($forward$
                    CREATE OR REPLACE FUNCTION %1$s.redfence_advance(resource text, token bigint, shared boolean) RETURNS void
                    LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_advance(resource, token, shared)';
                    CREATE OR REPLACE FUNCTION %1$s.redfence_prune(older_than interval, max_rows integer DEFAULT 10000) RETURNS bigint
                    LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_prune(older_than, max_rows)';
                    ALTER FUNCTION %1$s.redfence_claim(text, bigint) SET search_path FROM CURRENT;
                    ALTER FUNCTION %1$s.redfence_claim_shared(text, bigint) SET search_path FROM CURRENT;
                    DROP FUNCTION IF EXISTS %1$s.redfence_merge(regnamespace), %1$s.redfence_stamp()
                $forward$, other);
            END IF;
        END
        $body$;

        -- After an administrator's upgrade, the fence's owner must still be able to install.
        IF home_owner IS NOT NULL THEN
            EXECUTE format('ALTER FUNCTION redfence_stamp() OWNER TO %s; ALTER FUNCTION redfence_merge(regnamespace) OWNER TO %1$s',
                           home_owner::regrole);
        END IF;
    END IF;

    -- Step 4: merge. A schema that was merged earlier may have the functions of 0.1.0 again.
    FOR other IN
        SELECT unnest(to_merge)
        UNION
        SELECT nspname FROM pg_depend
        JOIN pg_rewrite ON classid = 'pg_rewrite'::regclass AND objid = pg_rewrite.oid
        JOIN pg_class ON pg_class.oid = ev_class AND relname = 'redfence_fence'
        JOIN pg_namespace ON pg_namespace.oid = relnamespace
        JOIN pg_proc ON pronamespace = relnamespace AND proname = 'redfence_advance'
        WHERE refobjid = 'redfence_fence'::regclass AND pg_has_role(proowner, 'USAGE')
        ORDER BY 1
    LOOP
        PERFORM redfence_merge(quote_ident(other)::regnamespace);
    END LOOP;

    PERFORM set_config('search_path', callers_path, true);
END
$install$;
