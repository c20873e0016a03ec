"""Scrapy, tuned for a broad crawl. It obeys robots.txt and stores nothing.

Usage: spider.py list|site|domains SEEDS
"""

import sys
from pathlib import Path
from urllib.parse import urlsplit

import scrapy
from scrapy.crawler import CrawlerProcess
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

SETTINGS = {
    "CONCURRENT_ITEMS": 1,
    "CONCURRENT_REQUESTS": 256,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
    "REACTOR_THREADPOOL_MAXSIZE": 20,
    "DOWNLOAD_DELAY": 0,
    "ROBOTSTXT_OBEY": True,
    "COOKIES_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
    "LOG_LEVEL": "ERROR",
}
URLS = Path(sys.argv[2]).read_text().split()


class ListSpider(scrapy.Spider):
    name, start_urls = "list", URLS

    def parse(self, response):
        pass


class GrowingTimeout:
    """Gives each attempt the timeout that crawl-pipeline's has by default: 30, 45 and 67.5 s."""

    def process_request(self, request):
        request.meta["download_timeout"] = 30 * 1.5 ** request.meta.get("retry_times", 0)


class DomainSpider(ListSpider):
    """Has crawl-pipeline's default delay, timeouts and attempts. It tries one spelling, and retries without a wait."""

    name, start_urls = "domains", [f"https://{domain}/" for domain in URLS]
    custom_settings = {
        "DOWNLOAD_DELAY": 1,
        "RANDOMIZE_DOWNLOAD_DELAY": False,
        "RETRY_TIMES": 2,
        "DOWNLOADER_MIDDLEWARES": {GrowingTimeout: 360},
        "LOG_LEVEL": "CRITICAL",
    }


class SiteSpider(CrawlSpider):
    name, start_urls = "site", URLS
    allowed_domains = [urlsplit(url).hostname for url in URLS]
    rules = (Rule(LinkExtractor(allow_domains=allowed_domains)),)


process = CrawlerProcess(SETTINGS)
crawler = process.create_crawler({"list": ListSpider, "site": SiteSpider, "domains": DomainSpider}[sys.argv[1]])
process.crawl(crawler)
process.start()
count = crawler.stats.get_value
print(count("downloader/response_status_count/200", 0) - count("robotstxt/response_status_count/200", 0))
