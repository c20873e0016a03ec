from crawl_pipeline.crawl.explore.requisites import MAX_SCRIPT_NESTING
from crawl_pipeline.demo.answers import redirect, reply

HOME = """<img src="data:," data-lazy-src="/late.png"><svg><use xlink:href="/sprite.svg#menu"/></svg>
<script type="module">import "/latest.js"</script><script type="module" src="/chain/1.js"></script>
<script src="/missing.js"></script>"""


def script(source):
    return reply(source, content_type="text/javascript")


def test_modules_and_svg_files_bring_what_they_need_in_every_wave(web, study):
    def endless(hit):
        return script(f"import './{int(hit.path.removeprefix('/chain/').removesuffix('.js')) + 1}.js'")

    routes = {
        "/": reply(HOME),
        "/late.png": reply("late", content_type="image/png"),
        "/sprite.svg": reply('<svg><image href="inner.png"/></svg>', content_type="image/svg+xml"),
        "/inner.png": reply("inner", content_type="image/png"),
        "/latest.js": redirect("http://cdn.test/v2/main.js"),
        "/missing.js": reply("<p>No such file. Try <code>import './no.js'</code>"),
    }
    web.site("a.test", routes | {"*": endless})
    web.site("cdn.test", {"/v2/main.js": script("export * from './a.js'"), "/v2/a.js": script("import './main.js'")})
    trial = study(["http://a.test/"], requisites=True, revisit=True)
    fetched = [f"http://a.test{path}" for path in (*routes, *(f"/chain/{n + 1}.js" for n in range(MAX_SCRIPT_NESTING)))]
    expected = dict.fromkeys([*fetched, "http://cdn.test/v2/a.js", "http://cdn.test/v2/main.js"], "ok")
    for wave in ("w1", "w2"):
        found = trial.crawl(wave).reason_by_url()
        assert found == expected | {f"http://a.test/chain/{MAX_SCRIPT_NESTING + 1}.js": "over_budget"}
