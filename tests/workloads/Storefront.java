import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import javax.servlet.http.HttpServletRequest;
import javax.servlet.http.HttpServletResponse;
import org.eclipse.jetty.server.Request;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.handler.AbstractHandler;

/** Storefront PORT: a small service on Jetty. */
public class Storefront extends AbstractHandler {
    @Override
    public void handle(String path, Request base, HttpServletRequest request, HttpServletResponse response) throws IOException {
        response.getWriter().print(IntStream.range(0, 50)
                .mapToObj(item -> String.format("<li>%s %d</li>", path, item))
                .collect(Collectors.joining()));
        base.setHandled(true);
    }

    public static void main(String[] words) throws Exception {
        Server server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(words[0])));
        server.setHandler(new Storefront());
        server.start();
    }
}
