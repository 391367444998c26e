"""Everything in a database's catalogs that a migration can take away, besides rows and values, as one list."""

from typing import NamedTuple

from .catalog import Connection

# Every branch gives the fields of an Item. What belongs to an extension goes with it, and is left out.
_ITEMS = """
WITH RECURSIVE space AS MATERIALIZED (
  SELECT oid, nspname::text FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'),
part AS MATERIALIZED (SELECT objid FROM pg_depend WHERE deptype IN ('e', 'i') AND objsubid = 0 AND objid >= 16384),
rel AS MATERIALIZED (
  SELECT c.*, nspname FROM pg_class c JOIN space s ON s.oid = relnamespace
  WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND c.oid NOT IN (SELECT objid FROM part)),
routine AS MATERIALIZED (
  SELECT p.*, nspname FROM pg_proc p JOIN space s ON s.oid = pronamespace
  WHERE p.oid >= 16384 AND p.oid NOT IN (SELECT objid FROM part)),
col AS MATERIALIZED (
  SELECT a.* FROM rel JOIN pg_attribute a ON attrelid = rel.oid
  WHERE relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped),
serial AS MATERIALIZED (
  SELECT objid, refobjid, refobjsubid FROM pg_depend JOIN rel ON rel.oid = objid
  WHERE relkind = 'S' AND deptype = 'a' AND refobjsubid > 0),
uses AS MATERIALIZED (
  SELECT objid, refobjid, array_agg(DISTINCT refobjsubid) AS numbers FROM pg_depend
  WHERE objid >= 16384 AND refobjsubid > 0 GROUP BY 1, 2),
ind AS MATERIALIZED (
  SELECT indexrelid, indrelid, nspname, CASE WHEN indisprimary THEN 'PRIMARY KEY ' ELSE '' END
    || CASE WHEN indisunique THEN 'UNIQUE ' ELSE '' END || substring(pg_get_indexdef(indexrelid)
      FROM ' USING (.*)') AS shape
  FROM pg_index JOIN rel ON rel.oid = indrelid),
-- Through pg_depend, since pg_publication_namespace came with PostgreSQL 15.
published_schema AS MATERIALIZED (
  SELECT p.oid AS pub, pubname, s.refobjid AS nsp FROM pg_publication p
  JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_publication'::regclass, p.oid)
  JOIN pg_depend s ON (s.classid, s.objid, s.refclassid) = (d.classid, d.objid, 'pg_namespace'::regclass)),
-- Each table that a publication takes in, and through which schema, if any.
published (pub, pubname, relid, nsp, listed) AS (
  SELECT p.oid, pubname, prrelid, 0::oid, true FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
  UNION ALL SELECT pub, pubname, oid, nsp, false FROM published_schema JOIN rel ON relnamespace = nsp
  UNION ALL SELECT p.oid, pubname, rel.oid, 0, false FROM pg_publication p, rel WHERE puballtables
  UNION SELECT pub, pubname, oid, nsp, listed FROM published
    JOIN pg_inherits ON inhparent = relid JOIN pg_class ON oid = inhrelid WHERE relispartition),
acl (owner, numbers, holder, items, suffix) AS (
  SELECT oid, '{}'::int[], relowner, relacl, '' FROM rel WHERE oid NOT IN (SELECT objid FROM serial)
  UNION ALL SELECT refobjid, ARRAY[refobjsubid], relowner, relacl, ' on its sequence' FROM serial
    JOIN rel ON oid = objid
  UNION ALL SELECT attrelid, ARRAY[attnum], 0, attacl, '' FROM col
  UNION ALL SELECT oid, '{}', 0, attacl, format(' (%I)', attname) FROM rel JOIN pg_attribute ON attrelid = oid
    WHERE relkind IN ('v', 'm') AND attacl IS NOT NULL
  UNION ALL SELECT defaclnamespace, '{}', defaclrole, defaclacl, ' on new ' || CASE defaclobjtype
    WHEN 'r' THEN 'tables' WHEN 'S' THEN 'sequences' WHEN 'f' THEN 'functions' ELSE 'types' END
    FROM pg_default_acl WHERE defaclnamespace <> 0 AND pg_get_userbyid(defaclrole) = current_user
  UNION ALL SELECT oid, '{}', proowner, coalesce(proacl, acldefault('f', proowner)), '' FROM routine
  UNION ALL SELECT oid, '{}', nspowner, nspacl, '' FROM pg_namespace JOIN space USING (oid))

SELECT CASE relkind WHEN 'S' THEN 'sequence' WHEN 'v' THEN 'view' WHEN 'm' THEN 'view' ELSE 'table' END,
  oid, 0::oid, nspname, relname::text, '{}'::int[],
  CASE WHEN relkind IN ('v', 'm') THEN md5(pg_get_viewdef(oid)) WHEN relkind = 'S' THEN
    (SELECT concat_ws(' ', seqtypid::regtype, seqincrement, seqmin, seqmax, seqcycle) FROM pg_sequence
      WHERE seqrelid = oid)
    ELSE '' END,
  ARRAY(SELECT DISTINCT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
        WHERE ev_class = rel.oid AND ev_type = '1'),
  relkind IN ('r', 'p') OR oid IN (SELECT objid FROM serial) FROM rel
UNION ALL SELECT 'function', oid, 0, nspname, proname, '{}',
  '(' || pg_get_function_identity_arguments(oid) || ') ' || md5(prosrc), '{}', false FROM routine
UNION ALL SELECT 'type', t.oid, 0, nspname, typname, '{}', concat(format_type(nullif(typbasetype, 0), typtypmod),
    (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum
      WHERE enumtypid = t.oid)), '{}', false
  FROM pg_type t JOIN space s ON s.oid = typnamespace WHERE t.oid >= 16384 AND t.oid NOT IN (SELECT objid FROM part)
UNION ALL SELECT 'schema', oid, 0, '', nspname, '{}', '', '{}', false FROM space
  WHERE oid NOT IN (SELECT objid FROM part)
UNION ALL SELECT 'extension', oid, 0, '', extname, '{}', extversion, '{}', false FROM pg_extension
UNION ALL SELECT 'publication', oid, 0, '', pubname, '{}', concat(puballtables, pubupdate, pubdelete), '{}', false
  FROM pg_publication
UNION ALL SELECT 'trigger', oid, 0, '', evtname, '{}', evtevent, ARRAY[evtfoid], false FROM pg_event_trigger

UNION ALL SELECT 'constraint', c.oid, greatest(conrelid, contypid), s.nspname, conname, coalesce(conkey::int[], '{}'),
  CASE WHEN contype IN ('p', 'u') THEN concat(shape, CASE WHEN condeferrable THEN ' DEFERRABLE' END,
    CASE WHEN condeferred THEN ' INITIALLY DEFERRED' END) ELSE pg_get_constraintdef(c.oid) END, ARRAY[confrelid],
  conparentid <> 0 OR NOT conislocal
  FROM pg_constraint c JOIN space s ON s.oid = connamespace LEFT JOIN ind ON indexrelid = conindid
  WHERE contype NOT IN ('n', 't')
UNION ALL SELECT 'index', indexrelid, indrelid, nspname, relname, coalesce(numbers, '{}'), shape, '{}',
  relispartition OR indexrelid IN (SELECT objid FROM part)
  FROM ind JOIN pg_class ON oid = indexrelid LEFT JOIN uses ON (objid, refobjid) = (indexrelid, indrelid)
UNION ALL SELECT 'trigger', oid, tgrelid, '', tgname, coalesce(numbers, '{}'),
  substring(pg_get_triggerdef(oid) FROM ' ((?:BEFORE|AFTER|INSTEAD OF) .*)'), ARRAY[tgfoid], tgparentid <> 0
  FROM pg_trigger LEFT JOIN uses ON (objid, refobjid) = (oid, tgrelid) WHERE NOT tgisinternal
UNION ALL SELECT 'policy', oid, polrelid, '', polname, '{}',
  concat(CASE WHEN NOT polpermissive THEN 'AS RESTRICTIVE ' END, 'FOR ', CASE polcmd WHEN 'r' THEN 'SELECT'
    WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
    ' TO ', replace(array_to_string(polroles::regrole[], ', '), '-', 'PUBLIC'),
    ' USING ' || pg_get_expr(polqual, polrelid), ' WITH CHECK ' || pg_get_expr(polwithcheck, polrelid)), '{}', false
  FROM pg_policy
UNION ALL SELECT 'rule', r.oid, ev_class, '', rulename, '{}', substring(pg_get_ruledef(r.oid)
  FROM ' (ON .*)'), '{}', false
  FROM pg_rewrite r JOIN rel ON rel.oid = ev_class WHERE ev_type <> '1'
UNION ALL SELECT 'statistics', x.oid, stxrelid, nspname, stxname, coalesce(numbers, '{}'),
  substring(pg_get_statisticsobjdef(x.oid) FROM ' (ON .*)'), '{}', false
  FROM pg_statistic_ext x JOIN space s ON s.oid = stxnamespace LEFT JOIN uses ON (objid, refobjid) = (x.oid, stxrelid)

UNION ALL SELECT 'grant', 0, owner, '', CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END, numbers,
  privilege_type || passing || suffix, '{}', false
  FROM acl, aclexplode(items), unnest(ARRAY['', ' WITH GRANT OPTION']) passing
  WHERE (grantee <> holder OR grantee = 0) AND (is_grantable OR passing = '')
UNION ALL SELECT 'NOT NULL', 0, attrelid, '', '', ARRAY[attnum], '', '{}', NOT attislocal FROM col WHERE attnotnull
UNION ALL SELECT 'default', 0, attrelid, '', '', ARRAY[attnum], coalesce(pg_get_expr(adbin, adrelid),
  'identity'), '{}', NOT attislocal
  FROM col LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE atthasdef OR attidentity <> ''
UNION ALL SELECT 'collation', 0, attrelid, '', '', ARRAY[attnum], attcollation::regcollation::text, '{}', NOT attislocal
  FROM col JOIN pg_type ON oid = atttypid WHERE attcollation <> typcollation
UNION ALL SELECT 'domain', 0, attrelid, '', '', ARRAY[attnum], typname::text, '{}', NOT attislocal
  FROM col JOIN pg_type ON oid = atttypid WHERE typnotnull OR oid IN (SELECT contypid FROM pg_constraint)
UNION ALL SELECT 'option', 0, owner, '', split_part(setting, '=', 1), '{}', setting, '{}', false FROM (
  SELECT oid, unnest(reloptions) FROM rel UNION ALL SELECT oid, unnest(proconfig) FROM routine
  UNION ALL SELECT oid, 'security=definer' FROM routine WHERE prosecdef) _ (owner, setting)
UNION ALL SELECT kind, 0, oid, '', '', '{}', '', '{}', false FROM rel, LATERAL (VALUES
  ('row security', relrowsecurity), ('forced row security', relforcerowsecurity),
  ('replica identity', relreplident = 'f' OR oid IN (SELECT indrelid FROM pg_index WHERE indisreplident)),
  ('content', relkind = 'm' AND relispopulated),
  ('logging', relkind IN ('r', 'p') AND relpersistence = 'p')) _ (kind, has) WHERE has
UNION ALL SELECT kind, 0, tgrelid, '', tgname, '{}', '', '{}', tgparentid <> 0 FROM pg_trigger, LATERAL (VALUES
  ('firing of trigger', tgenabled IN ('O', 'A')), ('replica firing of trigger', tgenabled IN ('R', 'A'))) _ (kind, has)
  WHERE has AND NOT tgisinternal
UNION ALL SELECT 'firing of rule', 0, ev_class, '', rulename, '{}', '', '{}', false
  FROM pg_rewrite JOIN rel ON rel.oid = ev_class WHERE ev_type <> '1' AND ev_enabled IN ('O', 'A')
UNION ALL SELECT kind, 0, prrelid, '', pubname, '{}', '', '{}', false
  FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid, LATERAL (VALUES ('publication entry', true),
    -- Through JSON, since these two columns came with PostgreSQL 15.
    ('row filter in publication', to_jsonb(r) ->> 'prqual' IS NOT NULL),
    ('column list in publication', to_jsonb(r) ->> 'prattrs' IS NOT NULL)) _ (kind, has) WHERE has
UNION ALL SELECT 'publication entry', 0, nsp, '', pubname, '{}', '', ARRAY[pub], false FROM published_schema
UNION ALL SELECT 'publishing', 0, oid, '', pubname, '{}', '', ARRAY[pub, nsp], listed
  FROM published JOIN rel ON oid = relid WHERE relkind IN ('r', 'p') AND relpersistence = 'p'
UNION ALL SELECT 'parent', 0, oid, '', '', '{}', coalesce(pg_get_expr(relpartbound, oid), ''), ARRAY[inhparent], false
  FROM rel JOIN pg_inherits ON inhrelid = oid"""


class Item(NamedTuple):
    kind: str
    oid: int  # 0 for a property, such as a grant, which is known only by what it says
    owner: int  # the table, view, function, type or schema that it belongs to, or 0
    schema: str
    name: str
    columns: tuple[int, ...]  # of its owner
    shape: str  # its definition, without its name
    refers: tuple[int, ...]  # a view's tables, a foreign key's table, a trigger's function, a publication
    implied: bool  # it comes and goes with something else that is judged


class Objects:
    def __init__(self, connection: Connection) -> None:
        rows = connection.execute(_ITEMS).fetchall()
        self.items = [
            Item._make(tuple(each) if isinstance(each, list) else each for each in row) for row in rows
        ]
        self.by_oid = {item.oid: item for item in self.items if item.oid}
        self._by_owner: dict[int, list[Item]] = {}
        self.named: dict[str, list[Item]] = {}
        for item in self.items:
            self.named.setdefault(item.name, []).append(item)
            self._by_owner.setdefault(item.owner, []).append(item)

    def of(self, owner: int) -> list[Item]:
        return self._by_owner.get(owner, [])

    def label(self, oid: int) -> str:
        item = self.by_oid[oid]
        name = item.name if item.schema in ("public", "") else f"{item.schema}.{item.name}"
        return f"{name}()" if item.kind == "function" else name
