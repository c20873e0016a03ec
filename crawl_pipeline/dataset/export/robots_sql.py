"""`robots_allows(text, agent, path)`: what a file says to any agent by RFC 9309, as DuckDB macros.

A Python function in DuckDB would need NumPy, and run a row at a time on one core. The steps are those of
`parse_robots`, and patterns are spelt and weighed as in `policy/rule_index.py`. A property test holds the two equal,
but for our own caution towards a group without rules, which says nothing of what other crawlers may do.

A macro's arguments are pasted in, so `[value].apply(lambda name: ...)[1]` names a value that is used twice, and no two
macros use the same name.
"""

_BLANKS = r"\t\x1f\p{Zs}"
_SPACE = f"[{_BLANKS}]"
_COLON = f"(?:{_SPACE}*:|{_SPACE}){_SPACE}*"
_USER = rf"\n{_SPACE}*(?i:user[- _]?agent){_COLON}([A-Za-z0-9_-]+|\*[^\n#{_BLANKS}]*|)"
_ANY_RULE = rf"\n{_SPACE}*(?i:allow|dis+al+ow|crawl[- _]?delay)(?:{_SPACE}*:|{_SPACE})"
#: The product tokens stand between a vertical tab and a form feed, which the text no longer has.
_GROUP = rf"(?s)\v.*?{_ANY_RULE}[^\v]*|\v.*"
_ODD_BREAKS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"

_TAIL = "(?:%[89ab][0-9a-f])"
#: The escapes of one character, or of as much of one as UTF-8 allows; or else text without escapes.
_PIECE = (
    f"(?i)%(?:c[2-9a-f]|d[0-9a-f]){_TAIL}|(?:%e0%[ab][0-9a-f]|%ed%[89][0-9a-f]|%e[1-9a-cef]{_TAIL}){_TAIL}?"
    f"|(?:%f0%[9ab][0-9a-f]|%f[1-3]{_TAIL}|%f4%8[0-9a-f]){_TAIL}{{0,2}}|%[0-9a-f]{{2}}|%|[^%]+"
)


def _patterns(field: str) -> str:
    return rf"regexp_extract_all(_lines, '\n{_SPACE}*(?i:{field}){_COLON}([^\n#\v]*[^\n#\v{_BLANKS}])?', 1)"


MACROS = rf"""
CREATE MACRO _robots_cleaned(body) AS CASE
    WHEN regexp_matches(body, '[\x00\x{{feff}}{_ODD_BREAKS}]|^ï»¿') THEN list_reduce(
        string_split('{_ODD_BREAKS}', ''),
        lambda _so_far, _mark: replace(_so_far, _mark, url_encode(_mark)),
        regexp_replace(regexp_replace(body, '[\x00\x{{feff}}]', '', 'g'), '^ï»¿', ''))
    ELSE body END;

CREATE MACRO _robots_groups(body) AS regexp_extract_all(
    regexp_replace(chr(10) || replace(body, chr(13), chr(10)), '{_USER}', chr(11) || '\1' || chr(12), 'g'),
    '{_GROUP}');

CREATE MACRO _robots_naming(every, token) AS nullif(
    every.filter(lambda _group: contains(lower(_group), chr(11) || token || chr(12))).list_aggr('string_agg', chr(10)),
    '');

CREATE MACRO _robots_encoded(plain) AS replace(replace(url_encode(plain), '%2F', '/'), '%3D', '=');

CREATE MACRO _robots_spelt(written) AS CASE
    WHEN NOT contains(written, '%') THEN _robots_encoded(written)
    ELSE regexp_extract_all(written, '{_PIECE}').apply(lambda _piece: CASE
        WHEN upper(_piece) IN ('%', '%2F', '%25') THEN upper(_piece)
        ELSE _robots_encoded(coalesce(try(url_decode(_piece)), chr(65533))) END).list_aggr('string_agg', '') END;

CREATE MACRO _robots_pattern(rule) AS CASE
    WHEN regexp_full_match(rule, '[A-Za-z0-9_.~/=*-]+') THEN rule
    ELSE string_split(regexp_replace(rule, '^https?://', '/\0'), '*')
        .apply(lambda _between: _robots_spelt(_between)).list_aggr('string_agg', '*') END;

CREATE MACRO _robots_matches(pattern, target) AS CASE
    WHEN NOT contains(pattern, '*') THEN starts_with(target, pattern)
    ELSE list_reduce(
        string_split('^' || pattern, '*'),
        lambda _rest, _part: CASE WHEN contains(_rest, _part) THEN _rest[instr(_rest, _part) + length(_part):] END,
        '^' || target) IS NOT NULL END;

CREATE MACRO _robots_longest(rules, target, allowing) AS rules
    .filter(lambda _rule: _rule <> '' AND (
        regexp_matches(_rule, '^/?(?:$|[^A-Za-z0-9_.~=-])|^http') OR starts_with(target, _rule[:2])))
    .apply(lambda _rule: [_robots_pattern(_rule)].apply(lambda _pattern: [
        _pattern,
        CASE WHEN ends_with(_rule, '$') THEN _pattern[:-4] || '$' END,
        CASE WHEN allowing AND ends_with(_pattern, '/index.html') THEN _pattern[:-11] || '$' END])[1])
    .flatten()
    .apply(lambda _reading: CASE WHEN _robots_matches(_reading, target) THEN length(_reading) END)
    .list_max().ifnull(0);

CREATE MACRO _robots_target(path) AS
    '/' || regexp_replace(path, '(?s)^(?i:https?://[^/?#]*)?/?([^#]*).*', '\1');

CREATE MACRO robots_allows(text, agent, path) AS
    [{{body: text::VARCHAR, token: lower(agent::VARCHAR), target: _robots_target(path::VARCHAR)}}]
    .apply(lambda _asked: CASE
        WHEN _asked.body IS NULL OR _asked.token IS NULL OR _asked.target IS NULL THEN NULL
        WHEN split_part(_asked.target, '?', 1) = '/robots.txt' THEN true
        ELSE [_robots_groups(_robots_cleaned(_asked.body))]
            .apply(lambda _groups: coalesce(_robots_naming(_groups, _asked.token), _robots_naming(_groups, '*'), ''))
            .apply(lambda _lines: [_robots_spelt(_asked.target) || '$'].apply(lambda _target:
                _robots_longest({_patterns("allow")}, _target, true)
                >= _robots_longest({_patterns("dis+al+ow")}, _target, false))[1])[1] END)[1];
"""
