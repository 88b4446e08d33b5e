import org.apache.bookkeeper.mledger.Entry;
import org.apache.pulsar.broker.service.plugin.EntryFilter;
import org.apache.pulsar.broker.service.plugin.FilterContext;
import org.apache.pulsar.common.api.proto.KeyValue;

/**
 * An entry filter that rejects messages with the property "reject". One with "lose" makes it delete
 * that ledger from BookKeeper, which nothing outside a standalone's process can reach.
 */
public final class Faulty implements EntryFilter {
  @Override
  public FilterResult filterEntry(Entry entry, FilterContext context) {
    for (KeyValue property : context.getMsgMetadata().getPropertiesList()) {
      if (property.getKey().equals("reject")) {
        return FilterResult.REJECT;
      }
      if (property.getKey().equals("lose")) {
        var pulsar = context.getSubscription().getTopic().getBrokerService().pulsar();
        long ledger = Long.parseLong(property.getValue());
        pulsar.getBookKeeperClient().newDeleteLedgerOp().withLedgerId(ledger).execute().join();
      }
    }
    return FilterResult.ACCEPT;
  }

  @Override
  public void close() {}
}
