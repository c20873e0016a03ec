from crawl_pipeline.demo.answers import reply
from crawl_pipeline.viewer.requisites import data_url
from tests.viewer.scene import viewing

PAGE = """<img id=a src="/blank" data-lazy-src="/a"><img id=b src="data:," data-srcset="/gone 1x, /b 2x">
<img id=c srcset="/c 2x"><div id=d style="color: red" data-bg="/d"></div><img id=blank src="/blank" data-src="/gone">"""


def test_images_that_a_script_would_have_loaded_are_shown(web, study):
    names = ["a", "b", "c", "d", "blank"]
    web.site("a.test", {"/": reply(PAGE)} | {f"/{name}": reply(name, content_type="image/png") for name in names})
    trial = study(["http://a.test/"], requisites=True)
    trial.crawl()
    with viewing(trial.file) as viewer:
        shown = viewer.open("/trial/waves/w1/capture/framed", url="http://a.test/")
    for name in names:
        attributes = shown.css_first(f"#{name}").attributes
        assert data_url("image/png", name.encode()) in attributes["style" if name == "d" else "src"], name
