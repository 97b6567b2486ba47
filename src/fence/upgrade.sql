-- Prepares a fence of redfence 0.1.0 for postgres.sql. Run this and then postgres.sql, once for each
-- fence, as its owner. It is one statement, and changes no token when it is run again.
--
-- The functions of 0.1.0 look their table up on the search path at each call. So a second role, or
-- another table of that name, could split a fence in two, and let a stale write pass. This binds the
-- functions to one schema, and deals with every other redfence_fence or redfence_floor:
--
--   It hides this fence on the path of its install, or is hidden by it     merged
--   Only "$user" put it in a role's schema, and that role may claim here   merged
--   The same, but that role may not                                        left apart, with a warning
--   It is anywhere else, as with a schema for each tenant                  left apart
--
-- To keep one apart that would be merged, upgrade it first, with only its schema on the search path.
-- To merge one that was left apart, call redfence_merge('its_schema'), which this file defines.
--
-- Claims may go on. This waits for the open ones and holds up new ones, so set lock_timeout.
-- If you replicate the table logically, upgrade the subscriber first.
DO $upgrade$
DECLARE
    callers_path text := current_setting('search_path');
    home name;  -- the schema of the fence
    home_owner oid;
    to_merge name[];
    left_apart name[];
    other name;
BEGIN
    -- The lock that postgres.sql takes.
    PERFORM pg_advisory_xact_lock(8243105083922735973);

    -- Step 1: find the fence's schema. It is that of the caller's functions, with two exceptions.
    SELECT nspname INTO home FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
    WHERE proname = 'redfence_advance' AND pg_function_is_visible(pg_proc.oid);
    IF home IS NULL THEN
        RAISE WARNING 'redfence: there is no fence on the search path, so nothing was upgraded';
        RETURN;
    END IF;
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

    -- The functions are bound to this path. Temporary tables would come first if they were not named.
    PERFORM set_config('search_path', format('%I, pg_temp', home), true);
    SELECT relowner INTO home_owner FROM pg_class WHERE oid = to_regclass(format('%I.redfence_fence', home));

    IF NOT pg_has_role(home_owner, 'USAGE') THEN
        RAISE EXCEPTION 'redfence: the fence in schema % must be upgraded by the role that owns it (%)',
            home, home_owner::regrole USING ERRCODE = 'insufficient_privilege';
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

    -- Step 3: add the columns that postgres.sql describes, and bind the functions. No row is rewritten.
    ALTER TABLE redfence_fence
        ADD IF NOT EXISTS floor bigint,
        ADD IF NOT EXISTS claimed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
        ADD IF NOT EXISTS advanced_at timestamptz NOT NULL DEFAULT statement_timestamp();
    ALTER FUNCTION redfence_advance(text, bigint, boolean) SET search_path FROM CURRENT;
    ALTER FUNCTION redfence_claim(text, bigint) SET search_path FROM CURRENT;
    ALTER FUNCTION redfence_claim_shared(text, bigint) SET search_path FROM CURRENT;
    ALTER FUNCTION redfence_prune(interval, integer) SET search_path FROM CURRENT;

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
                CREATE OR REPLACE FUNCTION %1$s.redfence_prune(older_than interval, max_rows integer DEFAULT 1000000) RETURNS bigint
                LANGUAGE sql SET search_path FROM CURRENT AS 'SELECT redfence_prune(older_than, max_rows)';
                CREATE OR REPLACE FUNCTION %1$s.redfence_version() RETURNS integer
                LANGUAGE sql STABLE SET search_path FROM CURRENT AS 'SELECT redfence_version()';
                ALTER FUNCTION %1$s.redfence_claim(text, bigint) SET search_path FROM CURRENT;
                ALTER FUNCTION %1$s.redfence_claim_shared(text, bigint) SET search_path FROM CURRENT;
                DROP FUNCTION IF EXISTS %1$s.redfence_merge(regnamespace), %1$s.redfence_stamp()
            $forward$, other);
        END IF;
    END
    $body$;

    EXECUTE format('ALTER FUNCTION redfence_merge(regnamespace) OWNER TO %s', home_owner::regrole);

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
$upgrade$;
